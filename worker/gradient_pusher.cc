#include "worker/gradient_pusher.h"

#include <optional>
#include <utility>
#include <vector>

#include "common/base/errors.h"

namespace tally {
namespace {

absl::StatusOr<StepSum::Partial> AddUp(const CompiledModel& compiled, StepSum::Addition addition) {
  auto& [left, right] = addition;
  if (compiled.banded != nullptr) {
    compiled.banded->AddBand(*left.gradient, *right.gradient, left.band);
  } else {
    RETURN_IF_ERROR(compiled.memory->Add(*left.gradient, *right.gradient));
  }
  return StepSum::Partial{{left.node.lo, right.node.hi},
                          std::move(left.gradient),
                          left.totals + right.totals,
                          left.band};
}

// Some of a finished node's chunks, in the form in which they are pushed.
absl::StatusOr<ShardLinks::Piece> ReadPiece(const Workload& workload, int part,
                                            const StepSum::Partial& partial, Range chunks) {
  const Workload::Part& own = workload.parts[part];
  ASSIGN_OR_RETURN(std::vector<Payload> data, own.Read(*partial.gradient, chunks, workload.lends));
  if (workload.narrow) data = own.Narrowed(std::move(data));
  // An engine numbers the tensors of its own part from 0.
  Totals totals = partial.totals;
  const auto first = static_cast<int>(workload.plan.layout.parts()[part].tensors.lo);
  for (const auto& [tensor, examples] : std::exchange(totals.absent, {}))
    totals.absent[first + tensor] = examples;
  return ShardLinks::Piece{part, partial.node, std::move(totals), chunks.lo, std::move(data)};
}

}  // namespace

void GradientPusher::Advance() {
  for (auto& [step, work] : steps_.all()) {
    for (const int part : std::exchange(work.changed, {})) {
      StepSum& sum = work.sums[part];
      while (std::optional<StepSum::Addition> addition = sum.TakeAddition())
        Add(work.id, part, *std::move(addition));
      while (std::optional<StepSum::Partial> partial = sum.TakeFinished()) {
        Read(work.id, part, *partial, workload_.parts[part].BandsFinishedBy(partial->band));
        work.changed.insert(part);  // That settles which nodes its other bands form.
      }
    }
  }
}

void GradientPusher::Push(ShardLinks& shards, const std::set<int>& stopped_parts) {
  const Step step = steps_.oldest();
  if (std::exchange(pushed_step_, step) != step) shards.ForgetNodes();
  if (steps_.all().empty()) return;
  StepWork& work = steps_.all().begin()->second;
  for (const RowLinks::Gradient& rows : std::exchange(work.unsent_rows, {}))
    shards.rows().Push(step, rows);
  for (ShardLinks::Piece& piece : std::exchange(work.unsent, {}))
    shards.Push(step, std::move(piece));

  // To speak for a stopped part falls to the holder of the first slice, whom the coordinator would
  // blame for its absence.
  if (work.reported_stopped.size() == stopped_parts.size() || !steps_.LeaseOf(step).Contains(0))
    return;
  for (const int part : stopped_parts) {
    if (!work.reported_stopped.insert(part).second) continue;
    const Slicing slices = workload_.plan.schedule.SlicesOf(step);
    shards.Push(step, {part,
                       SumTree(slices.count()).root(),
                       {.examples = slices.examples()},
                       0,
                       std::vector<Payload>(workload_.parts[part].layout.num_chunks())});
  }
}

void GradientPusher::Add(StepWork::Id id, int part, StepSum::Addition addition) {
  ++tasks_;
  out_.Start(
      {TaskKind::kCompute, "add"},
      [&compiled = workload_.parts[part].compiled, addition = std::move(addition)]() mutable {
        return AddUp(compiled, std::move(addition));
      },
      [this, id, part](absl::StatusOr<StepSum::Partial> sum) {
        --tasks_;
        if (!sum.ok()) return out_.Finish(sum.status());
        StepWork* work = steps_.Find(id);
        if (work == nullptr) return;
        work->sums[part].Insert(*std::move(sum));
        work->changed.insert(part);
      });
}

void GradientPusher::Read(StepWork::Id id, int part, const StepSum::Partial& partial, Range bands) {
  ++tasks_;
  out_.Start(
      {TaskKind::kCompute, "read gradient"},
      [&workload = workload_, part, partial, band = bands.hi - 1] {
        return ReadPiece(workload, part, partial, workload.parts[part].bands[band]);
      },
      [this, id, part, partial,
       rest = Range{bands.lo, bands.hi - 1}](absl::StatusOr<ShardLinks::Piece> piece) {
        --tasks_;
        if (!piece.ok()) return out_.Finish(piece.status());
        StepWork* work = steps_.Find(id);
        if (work == nullptr) return;
        work->unsent.push_back(*std::move(piece));
        if (!rest.empty()) Read(id, part, partial, rest);
      });
}

}  // namespace tally
