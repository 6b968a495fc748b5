#pragma once

#include <cstdint>
#include <vector>

#include "common/floats.h"
#include "model/graph.h"

namespace tally {

// Version 0 of the weights, chunk by chunk.
std::vector<Payload> InitialWeights(const Graph& graph, uint64_t seed);

}  // namespace tally
