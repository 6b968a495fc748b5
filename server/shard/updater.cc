#include "server/shard/updater.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "server/optimizer/learning_rate.h"

namespace tally {

Updater::Updater(const ShardPlan& plan, ShardMemory& memory, ShardTasks& tasks,
                 OnUpdated on_updated)
    : plan_(plan),
      memory_(memory),
      tasks_(tasks),
      on_updated_(std::move(on_updated)),
      squares_(plan.chunks.size()),
      to_measure_(plan.layout.num_parts()),
      to_apply_(plan.layout.num_parts()) {
  for (const ShardPlan::Chunk& chunk : plan.chunks)
    optimizers_.emplace_back(plan.layout, chunk.id, plan.optimizers[chunk.part]);
}

void Updater::Begin(Step step) {
  step_ = step;
  measured_ = 0;
  row_squares_.clear();
  verdict_.reset();
}

template <typename Item>
Updater::Gathered<Item> Updater::Gather(std::vector<Gathered<Item>>& by_part, size_t index,
                                        std::optional<Item> item) const {
  const int part = plan_.chunks[index].part;
  Gathered<Item>& gathered = by_part[part];
  if (item) {
    const auto place = std::ranges::lower_bound(gathered.indices, index);
    gathered.items.insert(gathered.items.begin() + (place - gathered.indices.begin()),
                          *std::move(item));
    gathered.indices.insert(place, index);
  }
  // Such a memory has the only shard.
  if (memory_.takes_whole_parts() && ++gathered.seen < plan_.layout.parts()[part].chunks.size())
    return {};
  return std::exchange(gathered, {});
}

ShardMemory::Root Updater::WithOptimizer(size_t index, Aggregator::Root root) {
  return {plan_.chunks[index].id, std::move(root.nodes), std::move(root.totals),
          &optimizers_[index]};
}

void Updater::Measure(size_t index, const Aggregator::Root& root) {
  std::optional<ShardMemory::Root> item;
  if (root.nodes[0].empty()) {
    squares_[index] = root.totals.nonfinite ? std::numeric_limits<double>::quiet_NaN() : 0;
    ++measured_;
  } else {
    item = WithOptimizer(index, root);
  }
  Gathered<ShardMemory::Root> due = Gather(to_measure_, index, std::move(item));
  if (due.items.empty()) return;
  tasks_.Start(
      "measure",
      [&memory = memory_, roots = std::move(due.items)] { return memory.Measure(roots); },
      [this, indices = std::move(due.indices)](const std::vector<double>& squares) {
        for (size_t i = 0; i < indices.size(); ++i) squares_[indices[i]] = squares[i];
        measured_ += indices.size();
      });
}

bool Updater::measured() const {
  return measured_ == squares_.size() && !verdict_ &&
         !(plan_.layout.has_embeddings() && row_squares_.empty());
}

proto::Measured Updater::Measures() const {
  proto::Measured measured;
  measured.set_step(step_.value());
  measured.mutable_squares()->Add(squares_.begin(), squares_.end());
  measured.mutable_row_squares()->Add(row_squares_.begin(), row_squares_.end());
  return measured;
}

void Updater::OnVerdict(const proto::Verdict& verdict) {
  if (Step(verdict.step()) == step_ && measured() &&
      verdict.parts_size() == plan_.layout.num_parts())
    verdict_ = verdict;
}

StepFactors Updater::FactorsOf(int part, double rate) const {
  return {
      .rate = RateFactor(plan_.optimizers[part].options().schedule(), plan_.schedule, step_) * rate,
      .gradient = verdict_ ? verdict_->parts(part).scale() : 1,
      .step = step_,
      .lateness = std::min<int64_t>(plan_.staleness, step_.value())};
}

void Updater::Apply(size_t index, Aggregator::Root root, double rate, Floats weights,
                    Floats new_weights) {
  const StepFactors factors = FactorsOf(plan_.chunks[index].part, rate);
  StartApply(index, ShardMemory::Update{WithOptimizer(index, std::move(root)), factors,
                                        std::move(weights), std::move(new_weights)});
}

void Updater::StartApply(size_t index, std::optional<ShardMemory::Update> update) {
  Gathered<ShardMemory::Update> due = Gather(to_apply_, index, std::move(update));
  if (due.items.empty()) return;
  Totals totals = due.items[0].root.totals;  // A part's chunks all have the same.
  tasks_.Start(
      "apply",
      [&memory = memory_, updates = std::move(due.items)] { return memory.Apply(updates); },
      [this, indices = std::move(due.indices),
       totals = std::move(totals)](const std::vector<ShardMemory::Updated>& updated) {
        for (size_t i = 0; i < indices.size(); ++i) on_updated_(indices[i], totals, updated[i]);
      });
}

}  // namespace tally
