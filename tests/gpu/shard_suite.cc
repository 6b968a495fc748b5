// A shard on GPUs must give the bits of one on the host.

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/protocol/narrow.h"
#include "model/init.h"
#include "server/shard/host_memory.h"
#include "tests/gpu/gpus.h"
#include "tests/gpu/trainer.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using Nodes = std::vector<Payload>;  // By chunk.

// Takes a memory through steps as ShardState does.
class Stepper {
 public:
  Stepper(const Graph& graph, const proto::Job& job, std::unique_ptr<ShardMemory> memory)
      : layout_(graph.layout),
        settings_(Must(OptimizerSettings::Resolve(
            job.optimizer(), {}, job.has_ema() ? std::optional(job.ema().decay()) : std::nullopt))),
        memory_(std::move(memory)),
        weights_(memory_->NewVersion()) {
    const std::vector<Payload> first = InitialWeights(graph, 0);
    for (const ChunkId id : layout_.AllChunks()) {
      optimizers_.emplace_back(layout_, id, settings_);
      memory_->Write(first[id.value()], At(weights_, id).get());
    }
  }

  // Adds the first two nodes, and has the third as the root's other child. Returns all that shows.
  std::string Step(const std::vector<Nodes>& nodes, const Totals& totals) {
    std::vector<ShardMemory::Root> roots;
    std::vector<ShardMemory::Update> updates;
    const Floats next = memory_->NewVersion();
    for (const ChunkId id : layout_.AllChunks()) {
      const auto of = [&](size_t node) { return nodes[node][id.value()]; };
      roots.push_back({id, {of(0)}, totals, &optimizers_[id.value()]});
      if (nodes.size() == 3) roots.back().nodes = {Must(memory_->Add(id, of(0), of(1))), of(2)};
      updates.push_back({roots.back(),
                         {.rate = 0.7, .gradient = 0.9, .lateness = 1},
                         At(weights_, id),
                         At(next, id)});
    }
    std::string shown;
    for (const double squares : Must(memory_->Measure(roots)))
      absl::StrAppendFormat(&shown, "%a ", squares);
    for (const ShardMemory::Updated& updated : Must(memory_->Apply(updates)))
      shown += updated.finite.ToString();
    weights_ = next;
    return shown;
  }

  std::vector<ChunkState> Snapshot() {
    std::vector<ChunkState> chunks;
    for (const ChunkId id : layout_.AllChunks()) {
      chunks.push_back({id, Share(At(weights_, id), 0, layout_.chunk(id).range.size()),
                        optimizers_[id.value()].Snapshot()});
    }
    return chunks;
  }

  std::string BytesOf(const std::vector<ChunkState>& snapshot) const {
    Payload bytes;
    for (const ChunkState& chunk : snapshot) {
      const ChunkState state = Must(memory_->Export(chunk));
      bytes.Append(state.weights);
      for (const Floats& moment : state.optimizer.moments)
        bytes.Append(Share(moment, 0, layout_.chunk(chunk.id).range.size()));
    }
    return std::string(bytes);
  }

 private:
  Floats At(const Floats& version, ChunkId id) const {
    return {version, version.get() + layout_.chunk(id).range.lo};
  }

  const Layout& layout_;
  const OptimizerSettings settings_;
  std::unique_ptr<ShardMemory> memory_;
  std::vector<ChunkOptimizer> optimizers_;
  Floats weights_;
};

constexpr const char* kMixed = R"(kind: adam, amsgrad: true, catch_up: true, groups: [
    {match: [0.weight], optimizer: {kind: adafactor, weight_decay: 0.1}},
    {match: [0.bias], optimizer: {kind: sgd, momentum: 0.9, dampening: 0.5, maximize: true}},
    {match: [1.weight], optimizer: {kind: rmsprop, centered: true, momentum: 0.5}},
    {match: [1.bias], optimizer: {kind: adagrad, lr_decay: 0.1, initial_accumulator_value: 1}},
    {match: [4.weight], optimizer: {kind: adadelta}},
    {match: [4.bias], optimizer: {kind: adamax}},
    {match: [8.weight], optimizer: {kind: muon, ns_steps: 1}},
    {match: [8.bias], optimizer: {kind: asgd}},
    {match: [10.bias], optimizer: {kind: nadam}},
    {match: [11.weight], optimizer: {kind: rprop}},
    {match: [11.bias], optimizer: {kind: radam}}])";

// The number of GPUs, the job's optimizer, and whether it has `wire: bf16`.
class GpuShard : public ::testing::TestWithParam<std::tuple<int, const char*, bool>> {};
INSTANTIATE_TEST_SUITE_P(
    Optimizers, GpuShard,
    ::testing::Combine(
        ::testing::Values(1, 2),
        ::testing::Values("kind: sgd, lr: 0.1",
                          "kind: sgd, lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 0.1",
                          "kind: adam, weight_decay: 0.1, catch_up: true", "kind: adamw",
                          "kind: rmsprop", "kind: rmsprop, momentum: 0.5", "kind: adagrad", kMixed),
        ::testing::Bool()));

TEST_P(GpuShard, GivesTheBitsOfTheHost) {
  const auto [count, optimizer, rounds] = GetParam();
  const absl::StatusOr<cuda::FoundGpus> gpus = FirstGpus(count);
  if (absl::IsNotFound(gpus.status())) GTEST_SKIP() << gpus.status().message();
  ASSERT_EQ(gpus.status(), absl::OkStatus());

  std::vector<std::string> changes = {absl::StrCat("optimizer={", optimizer, "}"), "staleness=1"};
  if (std::string_view(optimizer) == kMixed) changes.emplace_back("ema.decay=0.9");
  const Graph graph = WideGraph(changes);
  const proto::Job job = SampleJob(changes);
  const ShardMemory::Options options{graph.layout, graph.layout.size(), rounds};
  const Trainer trainer(*gpus->backend, graph, {.lanes = 2, .rounds_sums = rounds});
  Stepper on_host(graph, job, HostShardMemory(options));
  Stepper on_gpus(graph, job, Must(gpus->shard_memory(2, options)));

  std::vector<ChunkState> saved;
  std::string saved_bytes;
  for (int step = 0; step < 4; ++step) {
    std::vector<Nodes> lent;
    std::vector<Nodes> pushed;
    for (int slice = 0; slice < (step == 1 ? 1 : 3); ++slice) {
      // The backward pass of the one that is lent is still to run.
      const auto weights = trainer.Load(step);
      const std::vector<float> flat = trainer.Read(*trainer.Train(0, *weights, slice));
      const auto gradient = trainer.Train(slice % 2, *weights, slice);
      lent.emplace_back();
      pushed.emplace_back();
      for (const ChunkId id : graph.layout.AllChunks()) {
        const auto [lo, hi] = graph.layout.chunk(id).range;
        const Floats room = AllocateFloats(hi - lo);
        std::copy(&flat[lo], &flat[lo] + (hi - lo), room.get());
        lent.back().push_back(Must(trainer.memory().Lend(*gradient, id)));
        pushed.back().push_back(rounds ? NarrowGradient(&flat[lo], hi - lo, room)
                                       : Share(room, 0, hi - lo));
      }
    }
    // One step leaves a tensor out; one has a mean so small that squares are denormal; the last
    // overflows.
    const Totals totals{.examples = 12,
                        .weight = std::array{12.0, 12.0, 1e19, 1e-45}[step],
                        .absent = {{0, step == 1 ? 12 : 0}}};
    const std::string want = on_host.Step(pushed, totals);
    EXPECT_EQ(on_gpus.Step(lent, totals), want) << "step " << step;
    if (step == 3) {
      EXPECT_THAT(want, Mentions("'0.weight' became NaN or infinite"));
      break;
    }
    if (step == 0) saved_bytes = on_gpus.BytesOf(saved = on_gpus.Snapshot());
    EXPECT_TRUE(on_gpus.BytesOf(on_gpus.Snapshot()) == on_host.BytesOf(on_host.Snapshot()))
        << "step " << step;
  }
  EXPECT_TRUE(on_gpus.BytesOf(saved) == saved_bytes);
}

}  // namespace
}  // namespace tally
