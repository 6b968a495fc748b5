#include "model/init.h"

#include "common/random.h"

namespace tally {

std::vector<Payload> InitialWeights(const Graph& graph, uint64_t seed) {
  const Layout& layout = graph.layout;
  const Floats weights = AllocateFloats(layout.size());
  for (int tensor = 0; tensor < layout.num_tensors(); ++tensor) {
    const auto [center, spread] = graph.initializers[tensor];
    const Random random(seed, Random::Purpose::kInit, {tensor});
    const Range range = layout.RangeOf(tensor);
    for (int64_t i = 0; i < range.size(); ++i) {
      weights[range.lo + i] = center + spread * (2 * random.Uniform(i) - 1);
    }
  }

  std::vector<Payload> chunks;
  for (const ChunkId id : layout.AllChunks()) {
    const Range range = layout.chunk(id).range;
    chunks.push_back(Share(weights, range.lo, range.size()));
  }
  return chunks;
}

}  // namespace tally
