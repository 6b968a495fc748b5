#include "cpu/vectors/score_tile.h"

#include <limits>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/score_tile.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/exp-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// So many vectors of queries go side by side, which hides the latency of each one's chain.
constexpr int kAbreast = kLanes == 16 ? 2 : 4;

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector's alignment.

// Calls `visit(v, place)` for vector v of the queries from `first` on, key by key.
template <typename Visit>
HWY_INLINE void Down(int64_t keys, int64_t first, const Visit& visit) {
  for (int64_t at = first; at < keys * kQueriesInTile; at += kQueriesInTile) {
#pragma GCC unroll 4
    for (int64_t v = 0; v < kAbreast; ++v) visit(v, WholeVector{at + v * kLanes});
  }
}

void SoftmaxOverKeys(int64_t keys, float scale, float* scores) {
  const V none = Splat(-std::numeric_limits<float>::infinity());
  const V zero = hn::Zero(D());
  for (int64_t first = 0; first < kQueriesInTile; first += int64_t{kAbreast} * kLanes) {
    V largest[kAbreast];
    V sums[kAbreast];
    for (V& each : largest) each = none;
    for (V& each : sums) each = zero;
    Down(keys, first, [&](int64_t v, WholeVector at) TALLY_LAMBDA {
      largest[v] = hn::IfThenElse(largest[v] < at.Load(scores), at.Load(scores), largest[v]);
    });
    for (V& each : largest) each = hn::IfThenZeroElse(each == none, each);
    Down(keys, first, [&](int64_t v, WholeVector at) TALLY_LAMBDA {
      const V power = Exp((at.Load(scores) - largest[v]) * Splat(scale)).Value();
      at.Store(power, scores);
      sums[v] += power;
    });
    for (V& each : sums) each = hn::IfThenZeroElse(each == zero, Splat(1) / each);
    Down(keys, first, [&](int64_t v, WholeVector at) TALLY_LAMBDA {
      at.Store(at.Load(scores) * sums[v], scores);
    });
  }
}

void DifferentiateSoftmaxOverKeys(int64_t keys, float scale, const float* shares, float* gradient) {
  for (int64_t first = 0; first < kQueriesInTile; first += int64_t{kAbreast} * kLanes) {
    V means[kAbreast];
    for (V& each : means) each = hn::Zero(D());
    Down(keys, first, [&](int64_t v, WholeVector at) TALLY_LAMBDA {
      means[v] = Fma(at.Load(shares), at.Load(gradient), means[v]);
    });
    Down(keys, first, [&](int64_t v, WholeVector at) TALLY_LAMBDA {
      at.Store((at.Load(gradient) - means[v]) * (at.Load(shares) * Splat(scale)), gradient);
    });
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(SoftmaxOverKeys);
HWY_EXPORT(DifferentiateSoftmaxOverKeys);

void SoftmaxOverKeys(int64_t keys, float scale, float* scores) {
  HWY_DYNAMIC_DISPATCH(SoftmaxOverKeys)(keys, scale, scores);
}

void DifferentiateSoftmaxOverKeys(int64_t keys, float scale, const float* shares, float* gradient) {
  HWY_DYNAMIC_DISPATCH(DifferentiateSoftmaxOverKeys)(keys, scale, shares, gradient);
}

}  // namespace tally::cpu
#endif
