#include "cpu/products/narrow_products.h"

#include <algorithm>

#include "cpu/products/product.h"

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/narrow_products.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

constexpr int kVectors = kPanel / kLanes;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector's alignment.
template <int kRows, int64_t kARow, int64_t kAStep>
HWY_INLINE void Block(const float* a, const float* b, int64_t depth, float* c) {
  V sums[kRows * kVectors];
#pragma GCC unroll 32
  for (V& sum : sums) sum = hn::Zero(D());
  for (; depth > 0; --depth, a += kAStep, b += kPanel) {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] =
          Fma(Splat(a[i / kVectors * kARow]), hn::LoadU(D(), b + i % kVectors * kLanes), sums[i]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) hn::StoreU(sums[i], D(), c + i * kLanes);
}
// NOLINTEND(modernize-avoid-c-arrays)

template <int64_t kARow, int64_t kAStep>
HWY_INLINE void MultiplyOne(const float* a, const float* b, int64_t rows, int64_t depth, float* c) {
  constexpr int kRows = kVectors == 1 ? 8 : 4;
  static_assert(kRows <= kLeastNarrowRows);
  for (int64_t next = 0; next < rows; next += kRows) {
    const int64_t row = std::min(next, rows - kRows);  // The last block may make some rows again.
    Block<kRows, kARow, kAStep>(a + row * kARow, b, depth, c + row * kPanel);
  }
}

void MultiplyNarrow(int planes, int64_t rows, int64_t depth, bool transposed, const Planes& a,
                    const Planes& b, const Planes& c) {
  for (int plane = 0; plane < planes; ++plane) {
    const float* left = a.data + plane * a.plane;
    const float* right = b.data + plane * b.plane;
    float* product = c.data + plane * c.plane;
    transposed ? MultiplyOne<1, kPanel>(left, right, rows, depth, product)
               : MultiplyOne<kPanel, 1>(left, right, rows, depth, product);
  }
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(MultiplyNarrow);

void MultiplyNarrow(int planes, int64_t rows, int64_t depth, bool transposed, const Planes& a,
                    const Planes& b, const Planes& c) {
  HWY_DYNAMIC_DISPATCH(MultiplyNarrow)(planes, rows, depth, transposed, a, b, c);
}

}  // namespace tally::cpu
#endif
