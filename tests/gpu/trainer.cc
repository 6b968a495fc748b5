#include "tests/gpu/trainer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/builder.h"
#include "model/init.h"
#include "model/probe.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {

Graph WideGraph(std::vector<std::string> assignments) {
  return Must(BuildGraph(JobWithModel(
      "[2, 8, 8]",
      "conv: {channels: 5, kernel: 3, padding: 1}, batch_norm, relu, max_pool: {kernel: 2}, "
      "conv: {channels: 32, kernel: 3, padding: 1}, tanh, flatten, dropout, "
      "linear: {features: 600}, sigmoid, linear: {features: 500}, linear: {features: 3}",
      std::move(assignments))));
}

Trainer::Trainer(const Backend& backend, const Graph& graph, CompileOptions options)
    : graph_(graph) {
  options.training_sizes = {kTrainerSlice};
  compiled_ = Must(backend.Compile(graph, options));
  // A lane's first slice waits for each layer, and would hide a race.
  for (int lane = 0; lane < std::ssize(compiled_.engines); ++lane)
    Read(*Train(lane, *Load(100), 100));
}

std::unique_ptr<Weights> Trainer::Load(int version) const {
  return Must(memory().Load(InitialWeights(graph_, version)));
}

std::unique_ptr<Buffer> Trainer::Train(int lane, const Weights& weights, int slice,
                                       bool staged) const {
  Batch batch = ProbeBatch(graph_, kTrainerSlice, slice);
  if (staged) {
    CHECK_OK(memory().Stage(batch));
    batch.inputs.clear();
  }
  std::unique_ptr<Buffer> gradient = Must(memory().Acquire(lane));
  Must(compiled_.engines[lane]->Train({batch, tally::Step(0), slice}, weights, *gradient));
  return gradient;
}

std::vector<float> Trainer::Read(const Buffer& buffer) const {
  std::vector<float> flat(graph_.layout.size());
  for (const ChunkId id : graph_.layout.AllChunks()) {
    CopyFloats(Must(memory().Read(buffer, id)), &flat[graph_.layout.chunk(id).range.lo]);
  }
  // Two results that both read unwritten memory would have the same bits.
  EXPECT_FALSE(std::ranges::any_of(flat, [](float value) { return std::isnan(value); }));
  return flat;
}

std::vector<float> Trainer::Step(int version) const {
  const std::unique_ptr<Weights> weights = Load(version);
  const auto leaf = [&](int slice) {
    return Train(slice % compiled_.engines.size(), *weights, slice);
  };
  const auto add = [&](std::unique_ptr<Buffer> left, std::unique_ptr<Buffer> right) {
    CHECK_OK(memory().Add(*left, *right));
    return left;
  };
  std::unique_ptr<Buffer> first_half = add(leaf(0), leaf(1));
  return Read(*add(std::move(first_half), add(leaf(3), leaf(2))));
}

}  // namespace tally
