#pragma once

#include <vector>

#include "common/base/range.h"
#include "model/graph.h"

namespace tally {

// The runs of nodes, in order, whose values a job with `recompute` does not keep.
//
// They end where only one value of floats is still to be read, as between the blocks of a residual
// network. Of n alike blocks, each run has about the square root, so that the values between the
// runs take as much memory as those within one. What follows the last run is computed once.
std::vector<Range> ChooseRecomputed(const Graph& graph);

}  // namespace tally
