#include "worker/sum_work.h"

#include <utility>
#include <vector>

#include "common/base/errors.h"

namespace tally {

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

absl::StatusOr<ShardLinks::Piece> ReadPiece(const Workload& workload, int part,
                                            const StepSum::Partial& partial, Range chunks) {
  const Workload::Part& own = workload.parts[part];
  ASSIGN_OR_RETURN(std::vector<Payload> data, own.Read(*partial.gradient, chunks, workload.lends));
  if (workload.narrow) data = own.Narrowed(std::move(data));
  // An engine numbers the tensors of its own part from 0.
  Totals totals = partial.totals;
  const auto first = static_cast<int>(workload.layout.parts()[part].tensors.lo);
  for (const auto& [tensor, examples] : std::exchange(totals.absent, {}))
    totals.absent[first + tensor] = examples;
  return ShardLinks::Piece{part, partial.node, std::move(totals), chunks.lo, std::move(data)};
}

}  // namespace tally
