// What tasks do with the nodes of a StepSum.

#pragma once

#include "absl/status/statusor.h"
#include "worker/shard_links.h"
#include "worker/step_sum.h"
#include "worker/workload.h"

namespace tally {

absl::StatusOr<StepSum::Partial> AddUp(const CompiledModel& compiled, StepSum::Addition addition);

// Some of a finished node's chunks, in the form in which they are pushed.
absl::StatusOr<ShardLinks::Piece> ReadPiece(const Workload& workload, int part,
                                            const StepSum::Partial& partial, Range chunks);

}  // namespace tally
