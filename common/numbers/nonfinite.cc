#include "common/numbers/nonfinite.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tally {

std::optional<int> NonfiniteTensor(const Layout& layout, absl::Span<const Payload> chunks) {
  for (ChunkId id(layout.num_chunks() - 1); id >= ChunkId(0); id = id - 1) {
    if (const auto found = NonfiniteTensor(layout, id, chunks[id.value()])) return found;
  }
  return std::nullopt;
}

std::optional<int> NonfiniteTensor(const Layout& layout, ChunkId chunk, const Payload& data) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  std::optional<int> found;
  std::vector<float> scratch;
  const float* floats = ReadFloats(data, scratch);
  for (const auto& [index, range] : layout.chunk(chunk).segments) {
    const proto::Tensor& tensor = layout.tensor(index);
    if (tensor.frozen() || tensor.role() == proto::Tensor::COUNTER || !tensor.type().empty())
      continue;
    if (!std::all_of(floats + range.lo, floats + range.hi, is_finite)) found = index;
  }
  return found;
}

}  // namespace tally
