// Trains small jobs for a few steps, through all that decides a model's bits but the readers of
// files, and prints a digest of each one's weights. It needs few libraries, so that it builds for
// processors that the whole program does not.
//
//   digests THREADS [JOB]...
//
// Without jobs, it prints a digest of the gradient of each op's conformance cases. Those reach the
// kernels that only captured models use.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "common/protocol/plan.h"
#include "cpu/backend.h"
#include "cpu/vectors/isa.h"
#include "data/augment.h"
#include "data/mixer.h"
#include "job/job_file.h"
#include "model/builder.h"
#include "model/init.h"
#include "model/probe.h"
#include "server/optimizer/learning_rate.h"
#include "server/optimizer/optimizer.h"
#include "tests/conformance/op_cases.h"

namespace tally {
namespace {

bool Mixes(const proto::Augmentation& step) { return step.has_mixup() || step.has_cutmix(); }

Batch BatchFor(const proto::Job& job, const Graph& graph, int64_t step) {
  const int64_t examples = job.batch().slice();
  const Dims dims = graph.values[0].dims();
  Batch batch = ProbeBatch(graph, examples, step);
  if (job.data().augment().empty()) return batch;
  const std::vector<float> mean(dims.channels, 0.25F);
  for (int64_t example = 0; example < examples; ++example) {
    const auto values = batch.inputs.begin() + example * dims.size();
    Picture<float> image{dims.height, dims.width, dims.channels, {values, values + dims.size()}};
    Picture<float> spare;
    for (int64_t index = 0; const proto::Augmentation& change : job.data().augment()) {
      const Random random(job.seed(), Random::Purpose::kAugment, {step, example, index++});
      if (!Mixes(change)) Augment(change, random, {false, mean}, image, spare);
    }
    std::ranges::copy(image.values, values);
  }
  if (std::ranges::any_of(job.data().augment(), Mixes)) {
    Batch partners = ProbeBatch(graph, examples, step + job.steps());
    Mixer(job, graph.outputs()).Mix(step, {0, examples}, partners, batch);
  }
  return batch;
}

// FNV-1a.
uint64_t DigestOf(const std::vector<Payload>& chunks) {
  uint64_t digest = 0xcbf29ce484222325;
  for (const Payload& chunk : chunks) {
    for (const char byte : std::string(chunk))
      digest = (digest ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  }
  return digest;
}

absl::StatusOr<uint64_t> Train(const proto::Job& job, const Backend& backend) {
  ASSIGN_OR_RETURN(const Graph graph, BuildGraph(job));
  const int64_t examples = job.batch().slice();
  const Schedule schedule(
      {.examples = examples, .global = examples, .slice = examples, .steps = job.steps()});
  const proto::Optimizer pinned = PinnedOptimizer(job, schedule);
  ASSIGN_OR_RETURN(const OptimizerSettings settings, OptimizerSettings::Resolve(pinned));
  ASSIGN_OR_RETURN(const CompiledModel compiled,
                   backend.Compile(graph, {.training_sizes = {examples},
                                           .precision = job.precision(),
                                           .conv_algorithm = job.conv_algorithm(),
                                           .recompute = job.recompute()}));
  std::vector<ChunkOptimizer> optimizers;
  for (const ChunkId id : graph.layout.AllChunks())
    optimizers.emplace_back(graph.layout, id, settings);

  std::vector<Payload> chunks = InitialWeights(graph, job.seed());
  for (Step step(0); step < schedule.end(); step = step + 1) {
    ASSIGN_OR_RETURN(const auto weights, compiled.memory->Load(chunks));
    ASSIGN_OR_RETURN(const auto gradient, compiled.memory->Acquire(0));
    ASSIGN_OR_RETURN(const Totals totals,
                     compiled.engines[0]->Train({BatchFor(job, graph, step.value()), step, 0},
                                                *weights, *gradient));
    const Floats next = AllocateFloats(graph.layout.size());
    for (const ChunkId id : graph.layout.AllChunks()) {
      ASSIGN_OR_RETURN(const Payload sum, compiled.memory->Read(*gradient, id));
      RETURN_IF_ERROR(optimizers[id.value()].Apply(
          {FloatsInPlace(sum), nullptr, totals}, FloatsInPlace(chunks[id.value()]),
          &next[graph.layout.chunk(id).range.lo],
          {.rate = RateFactor(pinned.schedule(), schedule, step), .step = step}));
    }
    chunks = CutIntoChunks(graph.layout, next);
  }
  return DigestOf(chunks);
}

absl::StatusOr<uint64_t> Differentiate(const Graph& graph, const Backend& backend) {
  constexpr int64_t kExamples = 5;
  ASSIGN_OR_RETURN(const CompiledModel compiled,
                   backend.Compile(graph, {.training_sizes = {kExamples}}));
  ASSIGN_OR_RETURN(const auto weights, compiled.memory->Load(InitialWeights(graph, 1)));
  ASSIGN_OR_RETURN(const auto gradient, compiled.memory->Acquire(0));
  const Batch batch = ProbeBatch(graph, kExamples, 1);
  RETURN_IF_ERROR(compiled.engines[0]->Train({batch, Step(0), 0}, *weights, *gradient).status());
  std::vector<Payload> chunks;
  for (const ChunkId id : graph.layout.AllChunks()) {
    ASSIGN_OR_RETURN(chunks.emplace_back(), compiled.memory->Read(*gradient, id));
  }
  return DigestOf(chunks);
}

absl::Status Run(absl::Span<char* const> arguments) {
  int threads = 0;
  if (arguments.empty() || !absl::SimpleAtoi(arguments[0], &threads))
    return InputError("usage: digests THREADS [JOB]...");
  RETURN_IF_ERROR(cpu::LimitIsaByEnvironment());
  std::cout << "isa " << cpu::NameOf(cpu::CurrentIsa()) << "\n";
  const CpuBackend backend({threads, threads});
  for (const Path path : arguments.subspan(1)) {
    ASSIGN_OR_RETURN(const JobFile file, JobFile::Load(path, {}));
    ASSIGN_OR_RETURN(const uint64_t digest, Train(file.job(), backend));
    std::cout << absl::StrFormat("%s %016x\n", path.stem().string(), digest);
  }
  if (arguments.size() > 1) return absl::OkStatus();
  for (const OpCase& each : OpCases()) {
    ASSIGN_OR_RETURN(const uint64_t digest, Differentiate(each.make(), backend));
    std::cout << absl::StrFormat("%s %016x\n", each.name, digest);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tally

int main(int argc, char** argv) {
  const absl::Status status = tally::Run(absl::MakeSpan(argv + 1, argv + argc));
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
