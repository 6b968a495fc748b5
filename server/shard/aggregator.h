#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/shard/chunk_sum.h"
#include "server/shard/shard_memory.h"
#include "server/shard/shard_plan.h"
#include "server/shard/shard_tasks.h"

namespace tally {

// Adds up the gradients of the step in progress, for each of a shard's chunks, as far as the root
// of the sum tree. The last addition is left to the optimizer's pass.
class Aggregator {
 public:
  struct Root {
    std::vector<Payload> nodes;  // The root, or its two children. Empty ones carry no gradient.
    Totals totals;
  };

  // Calls `on_root` once for each chunk and step. Keeps references to the others.
  Aggregator(const ShardPlan& plan, ShardMemory& memory, ShardTasks& tasks,
             std::function<void(size_t index, Root root)> on_root)
      : plan_(plan), memory_(memory), tasks_(tasks), on_root_(std::move(on_root)) {}

  // Drops all that is of another step.
  void Begin(Step step);
  // Takes one chunk of a node. Returns how many of its slices were new.
  absl::StatusOr<int64_t> Push(ChunkId chunk, Node node, ChunkSum::Value value);

  // The lowest slice that some chunk lacks.
  int64_t FirstMissing() const;
  // The same, as of the last time that all which had come was added up.
  int64_t FirstUnsettled();

 private:
  absl::Status Check(size_t index, Node node, const ChunkSum::Value& value) const;
  void Advance(size_t index);
  void StartAddition(size_t index, ChunkSum::Addition addition);

  const ShardPlan& plan_;
  ShardMemory& memory_;
  ShardTasks& tasks_;
  const std::function<void(size_t, Root)> on_root_;

  Step step_;
  std::vector<ChunkSum> sums_;
  int64_t additions_ = 0;  // That are running.
  int64_t settled_ = 0;
};

}  // namespace tally
