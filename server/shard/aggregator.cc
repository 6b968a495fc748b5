#include "server/shard/aggregator.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {

void Aggregator::Begin(Step step) {
  step_ = step;
  sums_.assign(plan_.chunks.size(), ChunkSum(plan_.schedule.SlicesOf(step).count()));
  settled_ = 0;
}

absl::StatusOr<int64_t> Aggregator::Push(ChunkId chunk, Node node, ChunkSum::Value value) {
  ASSIGN_OR_RETURN(const size_t index, plan_.IndexOf(chunk));
  RETURN_IF_ERROR(Check(index, node, value));
  const int64_t fresh = sums_[index].Insert(node, std::move(value));
  Advance(index);
  return fresh;
}

absl::Status Aggregator::Check(size_t index, Node node, const ChunkSum::Value& value) const {
  const ShardPlan::Chunk& chunk = plan_.chunks[index];
  const bool may_be_empty =
      plan_.parts_end_alone && node == SumTree(plan_.schedule.SlicesOf(step_).count()).root();
  if (value.data.size() != memory_.NodeBytes(chunk.range.size()) &&
      !(may_be_empty && value.data.empty())) {
    return Malformed(
        absl::StrCat("chunk ", chunk.id, " does not have ", value.data.size(), " bytes"));
  }
  const auto& changes = value.totals.changes;
  if (!changes) return absl::OkStatus();
  if (!plan_.takes_changes) return Malformed("only a program has changes");
  if (changes->has_on_tensor() &&
      !Range{0, plan_.layout.num_tensors()}.Contains(changes->on_tensor()))
    return Malformed("there is no such tensor");
  return absl::OkStatus();
}

int64_t Aggregator::FirstMissing() const {
  int64_t first = Schedule::kMaxSlicesPerStep;
  for (const ChunkSum& sum : sums_) first = std::min(first, sum.FirstMissing());
  return first;
}

int64_t Aggregator::FirstUnsettled() {
  if (additions_ == 0) settled_ = FirstMissing();
  return settled_;
}

void Aggregator::Advance(size_t index) {
  while (std::optional<ChunkSum::Addition> addition = sums_[index].TakeAddition())
    StartAddition(index, *std::move(addition));
  std::vector<ChunkSum::Value> values = sums_[index].TakeRoot();
  if (values.empty()) return;
  Root root{{std::move(values[0].data)}, std::move(values[0].totals)};
  if (values.size() == 2) {
    root.nodes.push_back(std::move(values[1].data));
    root.totals = std::move(root.totals) + values[1].totals;
  }
  on_root_(index, std::move(root));
}

void Aggregator::StartAddition(size_t index, ChunkSum::Addition addition) {
  const Node node = addition.sum;
  Totals totals = addition.left.totals + addition.right.totals;
  ++additions_;
  tasks_.Start(
      "shard add",
      [&memory = memory_, id = plan_.chunks[index].id, left = std::move(addition.left.data),
       right = std::move(addition.right.data)]() -> absl::StatusOr<Payload> {
        if (left.empty()) return left;  // The chunk is frozen.
        return memory.Add(id, left, right);
      },
      [this, index, node, totals = std::move(totals), step = step_](Payload sum) {
        --additions_;
        if (step != step_) return;  // A larger node has overtaken this one.
        sums_[index].Complete(node, {std::move(sum), totals});
        Advance(index);
      });
}

}  // namespace tally
