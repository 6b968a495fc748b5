#include "model/init.h"

#include <cmath>

#include "common/numbers/portable_math.h"
#include "common/numbers/random.h"

namespace tally {

namespace {

// Box and Muller's method.
float Normal(const Random& random, int64_t i) {
  const double radius = std::sqrt(-2 * portable::Log(1 - random.Uniform(2 * i)));
  return static_cast<float>(radius * portable::CosPi(2 * random.Uniform(2 * i + 1)));
}

}  // namespace

void DrawTensor(const Graph& graph, int tensor, uint64_t seed, Range elements, float* values) {
  const float center = graph.initializers[tensor].center();
  const float spread = graph.initializers[tensor].spread();
  const bool normal = graph.initializers[tensor].normal();
  const Random random(seed, Random::Purpose::kInit, {tensor});
  for (int64_t i = elements.lo; i < elements.hi; ++i) {
    values[i - elements.lo] =
        center + spread * (normal ? Normal(random, i) : 2 * random.Uniform(i) - 1);
  }
}

std::vector<Payload> CutIntoChunks(const Layout& layout, const Floats& weights) {
  std::vector<Payload> chunks;
  for (int64_t id = 0; id < layout.num_first_chunks(); ++id) {
    const Range range = layout.FirstRangeOf(ChunkId(id));
    chunks.push_back(Share(weights, range.lo, range.size()));
  }
  return chunks;
}

std::vector<Payload> InitialWeights(const Graph& graph, uint64_t seed) {
  const Floats weights = AllocateFloats(graph.layout.first_size());
  for (int tensor = 0; tensor < graph.layout.num_tensors(); ++tensor) {
    const Range range = graph.layout.RangeOf(tensor);
    DrawTensor(graph, tensor, seed, {0, range.size()}, &weights[range.lo]);
  }
  return CutIntoChunks(graph.layout, weights);
}

}  // namespace tally
