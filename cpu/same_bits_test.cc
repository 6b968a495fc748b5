// No instruction set and no number of threads changes a bit. tests/golden pins the bits themselves.

#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cpu/backend.h"
#include "cpu/vectors/isa.h"
#include "model/builder.h"
#include "model/init.h"
#include "model/probe.h"
#include "tests/conformance/cases.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using cpu::Isa;

struct Setting {
  Isa isa = Isa::kAvx512Bf16;
  int threads = 1;
  proto::Precision precision = proto::FP32;
  proto::Job::ConvAlgorithm algorithm = proto::Job::AUTO;
};

// The gradient, and then the outputs in evaluation.
std::vector<float> Results(const Graph& graph, int64_t examples, Setting setting) {
  cpu::SetIsaLimit(setting.isa);
  const CompiledModel compiled = Must(CpuBackend({setting.threads, setting.threads})
                                          .Compile(graph, {.training_sizes = {examples},
                                                           .evaluation_sizes = {examples},
                                                           .precision = setting.precision,
                                                           .conv_algorithm = setting.algorithm}));
  const Batch batch = ProbeBatch(graph, examples, 1);
  const auto weights = Must(compiled.memory->Load(InitialWeights(graph, 1)));
  const auto gradient = Must(compiled.memory->Acquire(0));
  Must(compiled.engines[0]->Train({batch, Step(0), 0}, *weights, *gradient));
  std::vector<float> results(graph.layout.size() + examples * graph.kept_outputs());
  for (const ChunkId id : graph.layout.AllChunks())
    CopyFloats(Must(compiled.memory->Read(*gradient, id)),
               &results[graph.layout.chunk(id).range.lo]);
  Must(compiled.engines[0]->Evaluate(batch, *weights,
                                     absl::MakeSpan(results).subspan(graph.layout.size())));
  return results;
}

double RelativeError(const std::vector<float>& got, const std::vector<float>& want, Range range) {
  double error = 0;
  double size = 0;
  for (int64_t i = range.lo; i < range.hi; ++i) {
    error = std::hypot(error, got[i] - want[i]);
    size = std::hypot(size, want[i]);
  }
  return error == 0 ? 0 : error / size;
}

void ExpectSameBits(const Graph& graph, int64_t examples, const std::vector<Setting>& settings) {
  for (const proto::Precision precision : {proto::FP32, proto::BF16}) {
    const std::vector<float> want = Results(graph, examples, {.precision = precision});
    for (Setting setting : settings) {
      setting.precision = precision;
      EXPECT_THAT(Results(graph, examples, setting), SameBitsAs(want))
          << proto::Precision_Name(precision) << " on " << cpu::NameOf(setting.isa) << " with "
          << setting.threads << " threads";
    }
  }
}

// Its layers are large enough for every kind of loop to be shared.
Graph Large() {
  return Must(BuildGraph(JobWithModel(
      "[3, 24, 24]",
      "conv: {channels: 32, kernel: 3, padding: 1}, batch_norm, relu, "
      "conv: {channels: 32, kernel: 3, padding: 1, groups: 32}, group_norm: {groups: 4}, gelu, "
      "residual: {layers: [conv: {channels: 32, kernel: 3, padding: 1}, batch_norm]}, relu, "
      "conv: {channels: 144, kernel: 3, stride: 2, padding: 1}, max_pool: {kernel: 2}, "
      "conv: {channels: 144, kernel: 3, padding: 1}, relu, avg_pool: {kernel: 2}, "
      "conv: {channels: 160, kernel: 3, padding: 1}, conv: {channels: 96, kernel: 1, groups: 2}, "
      "flatten, dropout, linear: {features: 400}, tanh, linear: {features: 10}")));
}

TEST(SameBits, EveryConformanceCaseHasThemOnEveryInstructionSet) {
  for (const ConformanceCase& test : ConformanceCases()) {
    SCOPED_TRACE(test.name);
    ExpectSameBits(GraphOf(test), 5, {{Isa::kPlain}, {Isa::kAvx2}, {Isa::kAvx512, 2}});
  }
}

TEST(SameBits, ALargeModelHasThemOnAnyNumberOfThreads) {
  ExpectSameBits(Large(), 13, {{Isa::kAvx512, 2}, {Isa::kAvx2, 3}, {Isa::kAvx512Bf16, 7}});
}

TEST(SameBits, TransformersHaveThemOnAnyNumberOfThreads) {
  for (const std::string name : {"gpt2", "llama, kv_heads: 2"}) {
    const Graph graph = Must(BuildGraph(SampleJob(
        {"model={preset: {name: " + name +
             ", vocabulary: 300, context: 70, width: 72, heads: 4, depth: 1, dropout: 0.1}}",
         "data={train: {text: a.txt}}"})));
    ExpectSameBits(graph, 15, {{Isa::kAvx512, 2}, {Isa::kAvx2, 3}});
  }
}

// The conformance suite's reference is too slow for layers of this size, but the two methods share
// no loop.
TEST(LargeLayers, WinogradsMethodAndTheDirectOneAgree) {
  const Graph graph = Must(BuildGraph(JobWithModel(
      "[16, 12, 12]",
      "conv: {channels: 16, kernel: 5, padding: 2}, conv: {channels: 144, kernel: 3, padding: 1}, "
      "avg_pool: {kernel: 2}, conv: {channels: 136, kernel: 3, padding: 1}, flatten, "
      "linear: {features: 10}")));
  const std::vector<float> direct = Results(graph, 37, {.algorithm = proto::Job::DIRECT});
  const std::vector<float> winograd = Results(graph, 37, {});
  for (int tensor = 0; tensor < graph.layout.num_tensors(); ++tensor)
    EXPECT_LT(RelativeError(winograd, direct, graph.layout.RangeOf(tensor)), 1e-5) << tensor;
  EXPECT_NE(winograd, direct);
}

// A factor in bf16 is off by up to 2^-8 of itself. ReLUs and pooling make choices that so small a
// change can turn, so the cases here have none.
TEST(Bf16, DiffersFromFp32ByTheRoundingOfItsFactors) {
  int rounded = 0;
  for (const ConformanceCase& test : ConformanceCases()) {
    if (!test.name.starts_with("Conv") && !test.name.starts_with("Linear")) continue;
    if (test.name.ends_with("Relu") || test.name.starts_with("ConvAndRelu")) continue;
    for (const int64_t examples : {1, 5, 32}) {
      const Graph graph = GraphOf(test);
      const std::vector<float> want = Results(graph, examples, {});
      const std::vector<float> got = Results(graph, examples, {.precision = proto::BF16});
      for (int tensor = 0; tensor < graph.layout.num_tensors(); ++tensor) {
        const double error = RelativeError(got, want, graph.layout.RangeOf(tensor));
        EXPECT_LE(error, 0.02) << test.name << ", tensor " << tensor << ", " << examples;
        rounded += error > 1e-4 ? 1 : 0;
      }
    }
  }
  EXPECT_GT(rounded, 100);
}

}  // namespace
}  // namespace tally
