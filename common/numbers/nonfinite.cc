#include "common/numbers/nonfinite.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tally {

std::optional<int> NonfiniteTensor(const Layout& layout, absl::Span<const Payload> chunks) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  std::optional<int> found;
  std::vector<float> scratch;
  for (const ChunkId id : layout.AllChunks()) {
    const float* floats = ReadFloats(chunks[id.value()], scratch);
    for (const auto& [index, range] : layout.chunk(id).segments) {
      const proto::Tensor& tensor = layout.tensor(index);
      if (tensor.frozen() || tensor.role() == proto::Tensor::COUNTER || !tensor.type().empty())
        continue;
      if (!std::all_of(floats + range.lo, floats + range.hi, is_finite)) found = index;
    }
  }
  return found;
}

}  // namespace tally
