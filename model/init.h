#pragma once

#include <cstdint>
#include <vector>

#include "common/numbers/floats.h"
#include "model/graph.h"

namespace tally {

// Version 0 of the weights, chunk by chunk.
std::vector<Payload> InitialWeights(const Graph& graph, uint64_t seed);

// Its two steps. `weights` is the whole flat vector.
void DrawTensor(const Graph& graph, int tensor, uint64_t seed, float* weights);
std::vector<Payload> CutIntoChunks(const Layout& layout, const Floats& weights);

}  // namespace tally
