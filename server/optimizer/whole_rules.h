#pragma once

#include "server/optimizer/update_rules.h"

namespace tally {

// Runs an update that `is_whole`, whose arrays are on the host. Every sum has a fixed order, so any
// processor gives the same bits. Returns whether all new weights are finite.
bool RunWholeRule(const SegmentUpdate& update);

// The most memory that it takes meanwhile, in arrays of the tensor's size.
inline constexpr int kWholeRuleArrays = 5;

}  // namespace tally
