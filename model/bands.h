#pragma once

#include <cstdint>
#include <vector>

#include "common/base/range.h"
#include "model/graph.h"

namespace tally {

// A run of whole layers.
struct Band {
  Range values;  // Of the graph, without its input.
  Range floats;  // Their tensors' range of the flat vector.
};

// Cuts the graph into bands, in order; into one if `least` is 0. Each but the first has at least
// `least` floats. They shrink towards the input, since backward leaves those the least time to
// travel.
std::vector<Band> CutIntoBands(const Graph& graph, int64_t least);

}  // namespace tally
