// What all kernels compute with. Highway includes it once for each instruction set.
//
// A kernel gives the same bits on each of them if it keeps to operations that IEEE 754 defines,
// lane by lane. So it uses Fma and not Highway's MulAdd, which need not fuse; comparisons and not
// Min or Max, which differ on zeros and NaN; no approximation; and no sum across a vector.

#if defined(TALLY_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_CPU_VECTOR_INL_H
#undef TALLY_CPU_VECTOR_INL_H
#else
#define TALLY_CPU_VECTOR_INL_H
#endif

#include <cmath>
#include <cstdint>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using D = hn::CappedTag<float, 16>;
using V = hn::Vec<D>;
using WordTag = hn::RebindToUnsigned<D>;
using Words = hn::Vec<WordTag>;
inline constexpr int kLanes = hn::MaxLanes(D());

HWY_INLINE V Splat(float value) { return hn::Set(D(), value); }

// a * b + c, rounded once.
#if HWY_NATIVE_FMA
HWY_INLINE V Fma(V a, V b, V c) { return hn::MulAdd(a, b, c); }
#else
HWY_NOINLINE inline V Fma(V a, V b, V c) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto of = [lane](V vector) { return hn::ExtractLane(vector, lane); };
    c = hn::InsertLane(c, lane, std::fma(of(a), of(b), of(c)));
  }
  return c;
}
#endif

// NaN and -0 stay as they are.
HWY_INLINE V Relu(V value) { return hn::IfThenZeroElse(value < hn::Zero(D()), value); }

// A vector's place in some arrays. The lanes past the end of a partial one are read as zero.
struct WholeVector {
  int64_t at;

  HWY_INLINE V Load(const float* array) const { return hn::LoadU(D(), array + at); }
  HWY_INLINE void Store(V value, float* array) const { hn::StoreU(value, D(), array + at); }
};
struct PartialVector {
  int64_t at;
  size_t lanes;

#if HWY_TARGET == HWY_AVX3
  // A masked access still spans its whole width: it may cross a cache line, and a load waits for
  // any store that it overlaps.
  HWY_INLINE V Load(const float* array) const {
    if (lanes > kLanes / 2) return hn::LoadN(D(), array + at, lanes);
    return hn::ZeroExtendVector(D(), hn::LoadN(hn::Half<D>(), array + at, lanes));
  }
  HWY_INLINE void Store(V value, float* array) const {
    if (lanes > kLanes / 2) return hn::StoreN(value, D(), array + at, lanes);
    hn::StoreN(hn::LowerHalf(value), hn::Half<D>(), array + at, lanes);
  }
#else
  HWY_INLINE V Load(const float* array) const { return hn::LoadN(D(), array + at, lanes); }
  HWY_INLINE void Store(V value, float* array) const { hn::StoreN(value, D(), array + at, lanes); }
#endif
};

template <typename Visit>
HWY_INLINE void ForEachVector(int64_t size, const Visit& visit) {
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) visit(WholeVector{at});
  if (at < size) visit(PartialVector{at, static_cast<size_t>(size - at)});
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// For the lambdas of a kernel, which do not inherit its instruction set.
#undef TALLY_LAMBDA
#define TALLY_LAMBDA HWY_ATTR __attribute__((always_inline))

#endif
