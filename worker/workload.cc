#include "worker/workload.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/numbers/nonfinite.h"
#include "common/protocol/narrow.h"
#include "common/protocol/wire.h"
#include "data/dataset.h"
#include "job/data_rules.h"
#include "job/job_rules.h"
#include "model/builder.h"
#include "model/init.h"
#include "model/metrics.h"
#include "model/probe.h"

namespace tally {
namespace {

// Floats. A smaller band would not save the time that its tasks take.
constexpr int64_t kLeastBand = 1 << 16;
constexpr int64_t kChunksPerEvenBand = 4;

// Only a result can tell whether two hosts compute alike: a GPU's libraries choose their own order,
// and a processor may be faulty. Returns its hash.
absl::StatusOr<std::string> Probe(const Graph& graph, int64_t examples,
                                  const CompiledModel& compiled) {
  const Batch batch = ProbeBatch(graph, examples, /*seed=*/0);
  ASSIGN_OR_RETURN(const auto weights, compiled.memory->Load(InitialWeights(graph, 0)));
  ASSIGN_OR_RETURN(const auto gradient, compiled.memory->Acquire(0));
  std::vector<float> of_rows(batch.rows.size());
  const SliceTask task{.batch = batch, .row_gradient = absl::MakeSpan(of_rows)};
  RETURN_IF_ERROR(compiled.engines[0]->Train(task, *weights, *gradient).status());
  Payload bytes(std::string_view(reinterpret_cast<const char*>(of_rows.data()),
                                 FloatBytes(std::ssize(of_rows))));
  for (const ChunkId id : graph.layout.AllChunks()) {
    ASSIGN_OR_RETURN(const Payload chunk, compiled.memory->Read(*gradient, id));
    bytes.Append(chunk);
  }
  return Sha256(bytes);
}

absl::StatusOr<Dataset> OpenData(const proto::Plan& plan, const proto::Job& job,
                                 const Graph& graph) {
  absl::StatusOr<Dataset> data = Dataset::Open(job, graph.outputs());
  if (!data.ok()) {
    return Prefixed("a worker needs the job's data at the same paths as server 0", data.status());
  }
  const bool has_digest = !plan.data_digest().empty();
  if (data->train_size() != plan.train_examples() || data->eval_size() != plan.eval_examples() ||
      (has_digest ? data->Digest() != plan.data_digest()
                  : data->Fingerprint() != plan.data_fingerprint())) {
    return InputError("this worker's copy of ",
                      has_digest ? data->FileThatDiffers(plan.data_digest()).string() : "the data",
                      " differs from server 0's; give every host the same files, and leave them "
                      "as they are during a run");
  }
  return data;
}

absl::StatusOr<Graph> GraphOf(proto::Job& job, const Layout& layout) {
  RETURN_IF_ERROR(ResolveJob(job));  // It came over the network.
  if (InputShapeOf(job).empty()) return Malformed("the job's input has no shape");
  ASSIGN_OR_RETURN(Graph graph, BuildGraph(job));
  if (graph.layout.proto().SerializeAsString() == layout.proto().SerializeAsString()) return graph;
  return absl::FailedPreconditionError(
      "this worker lays the model out otherwise than server 0; run the same release of tally on "
      "every host");
}

// An accelerator takes slices faster than a few cores load them, so every core has one to load;
// fewer if they are very large.
int LoadsForEachLane(const Graph& graph, const CompileOptions& options, int cores) {
  constexpr int64_t kMostBytes = int64_t{1} << 30;
  const int64_t bytes =
      FloatBytes(options.LargestBatch() *
                 (graph.input_floats() + graph.input_rows() + 3 * graph.input_tokens()));
  return static_cast<int>(CeilDiv(std::min<int64_t>(cores, kMostBytes / bytes), options.lanes));
}

// That a lane's device holds at once.
int MostFlatVectors(const Workload& workload) {
  const auto slices = static_cast<uint64_t>(workload.plan.schedule.full_step().count());
  const int steps = workload.plan.job().staleness() + 1;
  const int gradients = steps * (std::bit_width(slices) + workload.lanes);
  // The shard's: the best version, one that is being saved, two moments, and their saved copies.
  const int shard = workload.lends ? 6 : 0;
  // An average is evaluated beside its version; and a shard has one, and a saved copy.
  const int averages = workload.plan.job().has_ema() ? (workload.lends ? 3 : 1) : 0;
  return gradients + (steps + 1) + shard + averages;
}

// A chunk belongs to the band in which it begins, since backward finishes that one last.
std::vector<Range> ChunksOfBands(const Layout& layout, absl::Span<const Range> floats) {
  std::vector<Range> bands;
  int64_t next = 0;
  for (const Range band : floats) {
    const int64_t first = next;
    while (next < layout.num_chunks() && layout.chunk(ChunkId(next)).range.lo < band.hi) ++next;
    bands.push_back({first, next});
  }
  return bands;
}

// For a back end that has cut none.
std::vector<Range> EvenBands(int64_t chunks, int64_t size) {
  std::vector<Range> bands;
  for (int64_t end = chunks; end > 0; end -= size)
    bands.push_back({std::max<int64_t>(end - size, 0), end});
  std::ranges::reverse(bands);
  return bands;
}

}  // namespace

void Workload::AddPart(CompiledModel compiled, int64_t outputs) {
  const auto part = static_cast<int>(parts.size());
  Layout layout = plan.layout.PartAlone(part);
  const int64_t chunks = layout.num_chunks();
  // To lend chunks takes no time.
  std::vector<Range> bands = compiled.banded != nullptr
                                 ? ChunksOfBands(layout, compiled.banded->bands())
                                 : EvenBands(chunks, lends ? chunks : kChunksPerEvenBand);
  parts.push_back(
      {std::move(layout), std::move(compiled), plan.parts[part].marks_nonfinite, std::move(bands)});
  const proto::Job& job = plan.parts[part].job;
  parts.back().evaluate = [this, part, &job, outputs](
                              int engine, const Batch& batch,
                              const Weights& weights) -> absl::StatusOr<Evaluated> {
    std::vector<float> values(job.metrics().empty() ? 0 : batch.size * outputs);
    ASSIGN_OR_RETURN(Totals totals, parts[part].compiled.engines[engine]->Evaluate(
                                        batch, weights, absl::MakeSpan(values)));
    return Evaluated{std::move(totals),
                     Payload(values.empty() ? "" : SummarizeSlice(job, batch, values))};
  };
}

absl::StatusOr<std::vector<Payload>> Workload::Part::Read(const Buffer& buffer, Range range,
                                                          bool lend) const {
  std::vector<Payload> chunks(range.size());
  for (int64_t id = range.lo; id < range.hi; ++id) {
    if (layout.chunk(ChunkId(id)).frozen) continue;
    ASSIGN_OR_RETURN(chunks[id - range.lo], lend ? compiled.memory->Lend(buffer, ChunkId(id))
                                                 : compiled.memory->Read(buffer, ChunkId(id)));
  }
  return chunks;
}

int Workload::Part::BandsWithin(int64_t chunks) const {
  return static_cast<int>(std::ranges::upper_bound(bands, chunks, {}, &Range::hi) - bands.begin());
}

std::vector<Payload> Workload::Part::Narrowed(std::vector<Payload> gradient) const {
  std::vector<float> scratch;
  for (Payload& chunk : gradient) {
    const auto size = static_cast<int64_t>(chunk.size() / sizeof(float));
    if (size == 0) continue;
    // A whole tensor may have made it longer than the pool's arrays.
    Floats room = size <= Layout::kMaxChunk ? narrow_chunks.Acquire() : AllocateFloats(size / 2);
    chunk = NarrowGradient(ReadFloats(chunk, scratch), size, std::move(room));
  }
  return gradient;
}

absl::Status Workload::Part::Examine(SliceKey key, double loss, const Buffer& gradient) const {
  ASSIGN_OR_RETURN(const std::vector<Payload> chunks, Read(gradient));
  std::vector<std::string> culprits;
  if (!std::isfinite(loss)) culprits.emplace_back("the loss");
  if (const std::optional<int> tensor = NonfiniteTensor(layout, chunks)) {
    culprits.push_back(absl::StrCat("the gradient of '", layout.tensor(*tensor).name(), "'"));
  }
  if (culprits.empty()) return absl::OkStatus();
  return Diverged(key.step, absl::StrCat("slice ", key.slice, " has NaN or infinity in ",
                                         absl::StrJoin(culprits, " and ")));
}

absl::StatusOr<std::unique_ptr<Workload>> EmptyWorkload(const proto::Plan& plan) {
  ASSIGN_OR_RETURN(Plan resolved, Plan::Resolve(plan));
  auto workload = std::make_unique<Workload>(
      std::move(resolved), Slicing(plan.eval_examples(), plan.job().batch().slice()));
  workload->narrow = plan.job().wire() == proto::Job::BF16;
  return workload;
}

absl::StatusOr<std::unique_ptr<Workload>> OpenWorkload(const proto::Plan& plan,
                                                       const Backend& backend, Capacity capacity,
                                                       ShardPlace shards) {
  if (!plan.job().program().empty()) {
    return Malformed("a worker runs only the program on its own command line");
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Workload> workload, EmptyWorkload(plan));
  const Schedule schedule = workload->plan.schedule;
  const Slicing evaluation = workload->evaluation;
  // Rows are needed first and finished last, so with those no band could travel meanwhile.
  const bool may_pause = shards == ShardPlace::kRemote && !workload->plan.parts_end_alone &&
                         !workload->plan.layout.has_embeddings();
  CompileOptions options{.training_sizes = schedule.full_step().Sizes(),
                         .evaluation_sizes = evaluation.Sizes(),
                         .rounds_sums = workload->narrow,
                         .least_band = may_pause ? kLeastBand : 0,
                         .parts = workload->plan.layout.num_parts()};
  options.training_sizes.merge(schedule.short_step().Sizes());
  workload->lends = shards == ShardPlace::kThisDevice;
  if (workload->lends) workload->narrow = false;
  std::vector<std::string> hashes;
  for (const Plan::Part& part : workload->plan.parts) {
    proto::Job job = part.job;
    ASSIGN_OR_RETURN(Graph graph, GraphOf(job, workload->plan.layout.PartAlone(options.part)));
    if (options.part == 0) {
      ASSIGN_OR_RETURN(Dataset data, OpenData(plan, job, graph));
      workload->load = [data = std::move(data), &opened = *workload](SliceKey key, Batch& batch) {
        const Schedule& steps = opened.plan.schedule;
        RETURN_IF_ERROR(key.purpose == SliceKey::Purpose::kEvaluate
                            ? data.LoadEvaluation(opened.evaluation.Slice(key.slice), batch)
                            : data.LoadTraining(steps.EpochOf(key.step),
                                                steps.Positions(key.step, key.slice), batch));
        if (!batch.ids.empty()) return absl::OkStatus();  // Its rows are yet to come.
        return opened.parts[0].compiled.memory->Stage(batch);
      };
      options.lanes = workload->lanes = capacity.LanesFor(job);
      if (backend.is_accelerator())
        workload->loads_ahead = LoadsForEachLane(graph, options, capacity.cores);
      options.staged_batches = workload->LoadDepth() + options.lanes;
      options.flat_vectors = MostFlatVectors(*workload);
      options.tf32 = job.tf32();
      options.precision = job.precision();
      options.cpu_isa = job.cpu_isa();
      options.recompute = job.recompute();
    }
    options.conv_algorithm = job.conv_algorithm();
    ASSIGN_OR_RETURN(CompiledModel compiled, backend.Compile(graph, options));
    ASSIGN_OR_RETURN(hashes.emplace_back(),
                     Probe(graph, schedule.full_step().Slice(0).size(), compiled));
    workload->arithmetic.set_description(compiled.description);
    workload->arithmetic.set_version(compiled.arithmetic_version);
    workload->AddPart(std::move(compiled), graph.kept_outputs());
    ++options.part;
  }
  workload->arithmetic.set_hash(hashes.size() == 1 ? hashes[0] : Sha256(absl::StrJoin(hashes, "")));
  return workload;
}

}  // namespace tally
