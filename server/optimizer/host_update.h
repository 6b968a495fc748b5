#pragma once

#include <cstdint>

#include "server/optimizer/update_rules.h"

// The optimizers' inner loops on the host, in the widest vectors that it has.
namespace tally {

// For an update that is not whole. Returns whether all new weights are finite.
bool RunOnHost(const SegmentUpdate& update);
// For one that has `ema.after`.
void FollowOnHost(const SegmentUpdate& update);

double SumOfSquares(RootFloats sum, int64_t size);

}  // namespace tally
