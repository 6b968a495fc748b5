#pragma once

#include <cstdint>
#include <vector>

#include "common/numbers/floats.h"
#include "model/graph.h"

namespace tally {

// Version 0 of the weights, chunk by chunk.
std::vector<Payload> InitialWeights(const Graph& graph, uint64_t seed);

// Draws some elements of one tensor. Each follows from the seed and its place alone.
void DrawTensor(const Graph& graph, int tensor, uint64_t seed, Range elements, float* values);

// The chunks of a whole flat vector, which they share.
std::vector<Payload> CutIntoChunks(const Layout& layout, const Floats& weights);

}  // namespace tally
