#include "cpu/conv/partial_sums.h"

#include <algorithm>
#include <bit>

#include "common/numbers/vector_add.h"
#include "cpu/products/product.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace tally::cpu {

int64_t PartsOfGradient(int64_t size, int64_t most) {
  // These cut the sums, and so belong to the arithmetic.
  constexpr int64_t kMostParts = 16;
  constexpr int64_t kLargestToCut = 160 << 10;
  if (size > kLargestToCut) return 1;
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(most, 1, kMostParts)));
}

void SumParts(int64_t parts, int64_t size, absl::FunctionRef<void(int64_t, float*)> write,
              float* sum) {
  if (parts == 1) return write(0, sum);
  const int64_t pitch = Pitch(size);
  const Scratch later(pitch * (parts - 1));
  ParallelFor(parts, [&](int64_t part) {
    write(part, part == 0 ? sum : later.data() + (part - 1) * pitch);
  });
  ForEachPiece(size, [&](int64_t at, int64_t count) {
    for (int64_t part = 1; part < parts; ++part)
      VectorAdd(sum + at, later.data() + (part - 1) * pitch + at, count, sum + at);
  });
}

}  // namespace tally::cpu
