#include "cpu/kernels.h"

#include <algorithm>

#include "common/numbers/vector_add.h"

namespace tally::cpu {

void Pass::Fold(Range range) const {
  if (onto.empty() || range.empty()) return;
  // So many floats go through all their additions while they are in the first cache.
  static constexpr int64_t kAtOnce = 2048;
  ForEachPiece(range.size(), [&](int64_t first, int64_t size) {
    const int64_t end = range.lo + first + size;
    for (int64_t at = range.lo + first; at < end; at += kAtOnce) {
      for (float* addend : onto) {
        VectorAdd(addend + at, gradients + at, std::min(kAtOnce, end - at),
                  (addend == onto.back() ? addend : gradients) + at);
      }
    }
  });
}

void CopyArray(const float* from, int64_t size, float* to) {
  if (to == nullptr || to == from) return;
  ForEachPiece(size, [&](int64_t at, int64_t count) { std::copy_n(from + at, count, to + at); });
}

void ZeroArray(int64_t size, float* array) {
  ForEachPiece(size, [&](int64_t at, int64_t count) { std::fill_n(array + at, count, 0.0F); });
}

}  // namespace tally::cpu
