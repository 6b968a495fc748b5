#include "cpu/vectors/rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/rows.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/exp-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

constexpr int kPartials = 16;

// Folds `term(vector)` for all of a row into `start`, which `combine` may take any number of times.
template <typename Term, typename Combine>
HWY_INLINE float Reduce(int64_t width, float start, const Term& term, const Combine& combine) {
  constexpr int kVectors = kPartials / kLanes;
  V partials[kVectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the alignment.
  for (V& partial : partials) partial = Splat(start);
  int64_t at = 0;
  for (; at + kPartials <= width; at += kPartials) {
#pragma GCC unroll 16
    for (int64_t v = 0; v < kVectors; ++v)
      partials[v] = combine(partials[v], term(WholeVector{at + v * kLanes}));
  }
#pragma GCC unroll 16
  for (int64_t v = 0; v < kVectors; ++v) {
    const int64_t left = width - at - v * kLanes;
    if (left <= 0) continue;
    const auto lanes = static_cast<size_t>(std::min<int64_t>(left, kLanes));
    const V more = combine(partials[v], term(PartialVector{at + v * kLanes, lanes}));
    partials[v] = hn::IfThenElse(hn::FirstN(D(), lanes), more, partials[v]);
  }
  // Partial i takes in partial i + half, for a half of 8, 4, 2 and 1.
  for (int half = kVectors / 2; half > 0; half /= 2) {
    for (int v = 0; v < half; ++v) partials[v] = combine(partials[v], partials[v + half]);
  }
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (size_t half = kLanes / 2; half > 0; half /= 2)
    partials[0] = combine(partials[0], hn::SlideDownLanes(D(), partials[0], half));
#endif
  return hn::GetLane(partials[0]);
}

template <typename Term>
HWY_INLINE float Sum(int64_t width, const Term& term) {
  return Reduce(width, 0, term, [](V a, V b) TALLY_LAMBDA { return a + b; });
}

// What makes a row's mean 0 and its variance 1.
struct Standard {
  HWY_INLINE Standard(const RowNorm& norm, const float* x) : mean(hn::Zero(D())) {
    const auto width = static_cast<float>(norm.width);
    if (norm.is_centered)
      mean = Splat(Sum(norm.width, [=](auto at) TALLY_LAMBDA { return at.Load(x); }) / width);
    const float squares = Sum(norm.width, [&](auto at) TALLY_LAMBDA {
      const V deviation = at.Load(x) - mean;
      return deviation * deviation;
    });
    scale = Splat(1 / std::sqrt(squares / width + norm.eps));
  }
  HWY_INLINE V operator()(V x) const { return (x - mean) * scale; }

  V mean;
  V scale;
};

void NormalizeRow(const RowNorm& norm, const float* x, const float* weight, const float* bias,
                  float* y) {
  const Standard standard(norm, x);
  ForEachVector(norm.width, [&](auto at) TALLY_LAMBDA {
    const V shift = bias == nullptr ? hn::Zero(D()) : at.Load(bias);
    at.Store(Fma(standard(at.Load(x)), at.Load(weight), shift), y);
  });
}

void DifferentiateNormalizedRow(const RowNorm& norm, const float* x, const float* weight,
                                const float* dy, const RowGradients& to) {
  const Standard standard(norm, x);
  const auto [to_weight, dx, adds] = to;
  float* to_bias = to_weight + norm.width;
  const float along_row = Sum(norm.width, [&](auto at) TALLY_LAMBDA {
    const V product = at.Load(dy) * standard(at.Load(x));
    at.Store(at.Load(to_weight) + product, to_weight);
    at.Store(at.Load(to_bias) + at.Load(dy), to_bias);
    return product * at.Load(weight);
  });
  if (dx == nullptr) return;
  const auto weighted = [&](auto at) TALLY_LAMBDA { return at.Load(dy) * at.Load(weight); };
  const auto width = static_cast<float>(norm.width);
  const V through_scale = Splat(-along_row / width);
  const V through_mean = Splat(norm.is_centered ? Sum(norm.width, weighted) / width : 0);
  ForEachVector(norm.width, [&](auto at) TALLY_LAMBDA {
    const V own =
        Fma(standard(at.Load(x)), through_scale, weighted(at) - through_mean) * standard.scale;
    at.Store(adds ? own + at.Load(dx) : own, dx);
  });
}

SoftmaxScale SoftmaxRow(int64_t width, const float* x, float* y) {
  const float largest = Reduce(
      width, -std::numeric_limits<float>::infinity(),
      [=](auto at) TALLY_LAMBDA { return at.Load(x); },
      [](V a, V b) TALLY_LAMBDA { return hn::IfThenElse(a < b, b, a); });
  const float sum = Sum(width, [=](auto at) TALLY_LAMBDA {
    const V power = Exp(at.Load(x) - Splat(largest)).Value();
    at.Store(power, y);
    return power;
  });
  const V inverse = Splat(1 / sum);
  ForEachVector(width, [&](auto at) TALLY_LAMBDA { at.Store(at.Load(y) * inverse, y); });
  return {largest, sum};
}

void RotateRow(int64_t width, int64_t half, const float* rotation, float sense, const float* x,
               float* y) {
  for (int64_t head = 0; head < width; head += 2 * half) {
    ForEachVector(half, [=](auto at) TALLY_LAMBDA {
      const V cosine = at.Load(rotation);
      const V sine = at.Load(rotation + half) * Splat(sense);
      const V first = at.Load(x + head);
      const V second = at.Load(x + head + half);
      at.Store(first * cosine - second * sine, y + head);
      at.Store(second * cosine + first * sine, y + head + half);
    });
  }
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(NormalizeRow);
HWY_EXPORT(DifferentiateNormalizedRow);
HWY_EXPORT(SoftmaxRow);
HWY_EXPORT(RotateRow);

void NormalizeRow(const RowNorm& norm, const float* x, const float* weight, const float* bias,
                  float* y) {
  HWY_DYNAMIC_DISPATCH(NormalizeRow)(norm, x, weight, bias, y);
}

void DifferentiateNormalizedRow(const RowNorm& norm, const float* x, const float* weight,
                                const float* dy, const RowGradients& to) {
  HWY_DYNAMIC_DISPATCH(DifferentiateNormalizedRow)(norm, x, weight, dy, to);
}

SoftmaxScale SoftmaxRow(int64_t width, const float* x, float* y) {
  return HWY_DYNAMIC_DISPATCH(SoftmaxRow)(width, x, y);
}

void RotateRow(int64_t width, int64_t half, const float* rotation, float sense, const float* x,
               float* y) {
  HWY_DYNAMIC_DISPATCH(RotateRow)(width, half, rotation, sense, x, y);
}

}  // namespace tally::cpu
#endif
