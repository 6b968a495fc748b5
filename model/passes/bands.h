#pragma once

#include <cstdint>
#include <vector>

#include "common/base/range.h"
#include "model/graph.h"

namespace tally {

// A run of whole layers.
struct Band {
  Range nodes;
  Range floats;  // The range of the flat vector whose tensors no earlier node has.
};

// Cuts the graph into bands, in order; into one if `least` is 0. Each but the first has at least
// `least` floats. They shrink towards the input, since backward leaves those the least time to
// travel.
std::vector<Band> CutIntoBands(const Graph& graph, int64_t least);

}  // namespace tally
