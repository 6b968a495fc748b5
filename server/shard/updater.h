#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "proto/link.pb.h"
#include "server/optimizer/optimizer.h"
#include "server/shard/aggregator.h"
#include "server/shard/shard_memory.h"
#include "server/shard/shard_plan.h"
#include "server/shard/shard_tasks.h"

namespace tally {

// Runs the optimizer on a shard's chunks, and holds its state. In a job that clips or skips steps,
// and in a step that is logged, it first measures each gradient, and waits for the coordinator's
// verdict.
class Updater {
 public:
  using OnUpdated = std::function<void(size_t index, const Totals&, const ShardMemory::Updated&)>;

  // Keeps references to the first three.
  Updater(const ShardPlan& plan, ShardMemory& memory, ShardTasks& tasks, OnUpdated on_updated);

  ChunkOptimizer& optimizer(size_t index) { return optimizers_[index]; }

  void Begin(Step step);

  // Takes a chunk's finished sum.
  void Measure(size_t index, const Aggregator::Root& root);
  // The same for the embedding tables, which have been measured already.
  void SetRowSquares(std::vector<double> squares) { row_squares_ = std::move(squares); }
  // Whether the step now awaits its verdict, and the figures for that.
  bool measured() const;
  proto::Measured Measures() const;
  // Ignores one that it does not await.
  void OnVerdict(const proto::Verdict& verdict);

  // The rest needs this.
  bool may_apply() const { return verdict_ || !plan_.AwaitsVerdict(step_); }
  bool Skips(int part) const { return verdict_ && verdict_->parts(part).skip(); }
  // `rate` multiplies the schedule's factor.
  StepFactors FactorsOf(int part, double rate) const;
  // In each step, every chunk comes to one of these two.
  void Apply(size_t index, Aggregator::Root root, double rate, Floats weights, Floats new_weights);
  void PassOver(size_t index) { StartApply(index, std::nullopt); }

 private:
  // Chunks of one part that wait to go into the same task.
  template <typename Item>
  struct Gathered {
    std::vector<size_t> indices;
    std::vector<Item> items;
    int64_t seen = 0;  // With those that need no task.
  };

  // Adds a chunk, with its item if it needs a task. Returns the items that are due, in order.
  template <typename Item>
  Gathered<Item> Gather(std::vector<Gathered<Item>>& by_part, size_t index,
                        std::optional<Item> item) const;
  ShardMemory::Root WithOptimizer(size_t index, Aggregator::Root root);
  void StartApply(size_t index, std::optional<ShardMemory::Update> update);

  const ShardPlan& plan_;
  ShardMemory& memory_;
  ShardTasks& tasks_;
  const OnUpdated on_updated_;
  std::vector<ChunkOptimizer> optimizers_;

  Step step_;
  std::vector<double> squares_;  // By chunk.
  size_t measured_ = 0;          // Chunks.
  std::vector<double> row_squares_;
  std::optional<proto::Verdict> verdict_;
  std::vector<Gathered<ShardMemory::Root>> to_measure_;  // By part.
  std::vector<Gathered<ShardMemory::Update>> to_apply_;
};

}  // namespace tally
