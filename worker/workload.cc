#include "worker/workload.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/errors.h"
#include "common/job_rules.h"
#include "common/sha256.h"
#include "common/wire.h"
#include "model/builder.h"
#include "model/init.h"
#include "model/probe.h"

namespace tally {
namespace {

// Libraries choose their blocking by instruction set and cache size, so only a result can tell
// whether two hosts compute alike.
absl::StatusOr<proto::ArithmeticClass> ProbeArithmetic(const Graph& graph, int64_t examples,
                                                       const Program& program) {
  const Batch batch = ProbeBatch(graph, examples, /*seed=*/0);
  ASSIGN_OR_RETURN(const auto weights, program.memory->Load(InitialWeights(graph, 0)));
  ASSIGN_OR_RETURN(const auto gradient, program.memory->Acquire(0));
  RETURN_IF_ERROR(program.lanes[0]->Train({batch, Step(0), 0}, *weights, *gradient).status());
  ASSIGN_OR_RETURN(const std::vector<Payload> chunks,
                   ReadChunks(*program.memory, *gradient, graph.layout));
  Payload bytes;
  for (const Payload& chunk : chunks) bytes.Append(chunk);
  proto::ArithmeticClass arithmetic;
  arithmetic.set_hash(Sha256(bytes));
  arithmetic.set_description(program.description);
  return arithmetic;
}

// The last, since backward meets that one first.
std::optional<int> NonfiniteTensor(const Layout& layout, absl::Span<const Payload> chunks) {
  std::optional<int> found;
  std::vector<float> scratch;
  for (const ChunkId id : layout.AllChunks()) {
    const float* floats = ReadFloats(chunks[id.value()], scratch);
    for (const auto& [tensor, range] : layout.chunk(id).segments) {
      const auto is_finite = [](float value) { return std::isfinite(value); };
      if (!std::all_of(floats + range.lo, floats + range.hi, is_finite)) found = tensor;
    }
  }
  return found;
}

}  // namespace

absl::StatusOr<std::vector<Payload>> ReadChunks(Memory& memory, const Buffer& buffer,
                                                const Layout& layout) {
  std::vector<Payload> chunks;
  for (const ChunkId chunk : layout.AllChunks()) {
    ASSIGN_OR_RETURN(chunks.emplace_back(), memory.Read(buffer, chunk));
  }
  return chunks;
}

absl::Status Workload::Load(SliceKey key, Batch& batch) const {
  if (key.purpose == SliceKey::Purpose::kEvaluate) {
    return data.LoadEvaluation(evaluation.Slice(key.slice), batch);
  }
  return data.LoadTraining(schedule.EpochOf(key.step), schedule.Positions(key.step, key.slice),
                           batch);
}

absl::Status Workload::Examine(SliceKey key, double loss, const Buffer& gradient) const {
  ASSIGN_OR_RETURN(const std::vector<Payload> chunks,
                   ReadChunks(*program.memory, gradient, layout));
  std::vector<std::string> culprits;
  if (!std::isfinite(loss)) culprits.emplace_back("the loss");
  if (const std::optional<int> tensor = NonfiniteTensor(layout, chunks)) {
    culprits.push_back(absl::StrCat("the gradient of '", layout.tensor(*tensor).name(), "'"));
  }
  if (culprits.empty()) return absl::OkStatus();
  return Diverged(key.step, absl::StrCat("slice ", key.slice, " has NaN or infinity in ",
                                         absl::StrJoin(culprits, " and ")));
}

absl::StatusOr<std::unique_ptr<Workload>> OpenWorkload(const proto::Plan& plan,
                                                       const Backend& backend, Capacity capacity) {
  proto::Job job = plan.job();
  RETURN_IF_ERROR(ResolveJob(job));  // It came over the network.
  if (job.model().input().empty()) return Malformed("the job's input has no shape");
  ASSIGN_OR_RETURN(const Schedule schedule, MakeSchedule(plan));
  ASSIGN_OR_RETURN(Graph graph, BuildGraph(job));
  if (graph.layout.proto().SerializeAsString() != plan.layout().SerializeAsString()) {
    return absl::FailedPreconditionError(
        "this worker lays the model out otherwise than server 0; run the same release of tally on "
        "every host");
  }

  absl::StatusOr<Dataset> data = Dataset::Open(job, graph.outputs());
  if (!data.ok()) {
    return Prefixed("a worker needs the job's data at the same paths as server 0", data.status());
  }
  if (data->train_size() != plan.train_examples() || data->eval_size() != plan.eval_examples() ||
      data->Fingerprint() != plan.data_fingerprint()) {
    return InputError(
        "this worker's copy of the data differs from server 0's; give every host the same files");
  }

  const Slicing evaluation(plan.eval_examples(), job.batch().slice());
  const int threads = job.batch().threads_per_slice();
  CompileOptions options{
      .lanes = capacity.lanes > 0 ? capacity.lanes : std::max(1, capacity.cores / threads),
      .threads_per_slice = threads,
      .training_sizes = schedule.full_step().Sizes(),
      .evaluation_sizes = evaluation.Sizes(),
      .tf32 = job.tf32(),
      .cpu_isa = job.cpu_isa()};
  options.training_sizes.merge(schedule.short_step().Sizes());
  ASSIGN_OR_RETURN(Program program, backend.Compile(graph, options));
  ASSIGN_OR_RETURN(proto::ArithmeticClass arithmetic,
                   ProbeArithmetic(graph, schedule.full_step().Slice(0).size(), program));
  return std::make_unique<Workload>(std::move(graph.layout), schedule, evaluation, *std::move(data),
                                    std::move(program), std::move(arithmetic),
                                    job.on_nonfinite() == proto::Job::SKIP);
}

}  // namespace tally
