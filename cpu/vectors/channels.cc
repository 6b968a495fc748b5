#include "cpu/vectors/channels.h"

#include <algorithm>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/channels.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// So many rows are summed in a register, and then added to the sum so far.
constexpr int64_t kRowsAtOnce = 4;

// `add(vector, row's offset, first sum, second sum)` adds one row's terms.
template <typename Add>
HWY_INLINE void SumRows(Rows rows, float* sums, const Add& add) {
  const int64_t channels = rows.channels;
  const int64_t end = (rows.first + rows.count) * channels;
  float* second_sums = sums + channels;
  std::fill_n(sums, 2 * channels, 0.0F);
  for (int64_t top = rows.first * channels; top < end; top += kRowsAtOnce * channels) {
    const int64_t bottom = std::min(end, top + kRowsAtOnce * channels);
    ForEachVector(channels, [&](auto vector) TALLY_LAMBDA {
      V first = hn::Zero(D());
      V second = first;
      for (int64_t row = top; row < bottom; row += channels) add(vector, row, first, second);
      vector.Store(vector.Load(sums) + first, sums);
      vector.Store(vector.Load(second_sums) + second, second_sums);
    });
  }
}

template <typename Visit>
HWY_INLINE void ForEachRow(Rows rows, const Visit& visit) {
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    ForEachVector(rows.channels,
                  [&](auto vector) TALLY_LAMBDA { visit(vector, row * rows.channels); });
  }
}

// `centered` is x - mean.
template <typename Vector>
HWY_INLINE V AffineOf(Vector vector, V centered, const Affine& affine) {
  return Fma(centered, vector.Load(affine.scale), vector.Load(affine.shift));
}

template <typename Vector>
HWY_INLINE V Centered(Vector vector, int64_t row, const OutputGradient& gradient) {
  return gradient.x == nullptr ? hn::Zero(D())
                               : vector.Load(gradient.x + row) - vector.Load(gradient.affine.mean);
}

template <typename Vector>
HWY_INLINE V GradientOf(Vector vector, int64_t row, V centered, const OutputGradient& gradient) {
  const V dy = vector.Load(gradient.dy + row);
  if (gradient.y == nullptr && !gradient.rectifies_affine) return dy;
  const V y = gradient.rectifies_affine ? AffineOf(vector, centered, gradient.affine)
                                        : vector.Load(gradient.y + row);
  return hn::IfThenZeroElse(y <= hn::Zero(D()), dy);
}

void SumDeviations(Rows rows, const float* x, float* sums) {
  constexpr int64_t kMostSamples = 8;
  const int64_t samples = std::min(kMostSamples, rows.count);
  const int64_t apart = rows.count / samples * rows.channels;
  float* origin = sums + 2 * rows.channels;
  ForEachVector(rows.channels, [=](auto vector) TALLY_LAMBDA {
    V sum = hn::Zero(D());
    for (int64_t i = 0; i < samples; ++i)
      sum += vector.Load(x + rows.first * rows.channels + i * apart);
    vector.Store(sum / Splat(static_cast<float>(samples)), origin);
  });
  SumRows(rows, sums, [=](auto vector, int64_t row, V& sum, V& squares) TALLY_LAMBDA {
    const V deviation = vector.Load(x + row) - vector.Load(origin);
    sum += deviation;
    squares = Fma(deviation, deviation, squares);
  });
}

void ApplyAffine(Rows rows, const float* x, const Affine& affine, const float* addend,
                 bool rectifies, float* y) {
  ForEachRow(rows, [=](auto vector, int64_t row) TALLY_LAMBDA {
    V value = AffineOf(vector, vector.Load(x + row) - vector.Load(affine.mean), affine);
    if (addend != nullptr) value += vector.Load(addend + row);
    vector.Store(rectifies ? Relu(value) : value, y + row);
  });
}

void SumGradient(Rows rows, const OutputGradient& gradient, float* copy, float* sums) {
  SumRows(rows, sums, [=](auto vector, int64_t row, V& sum, V& products) TALLY_LAMBDA {
    const V centered = Centered(vector, row, gradient);
    const V value = GradientOf(vector, row, centered, gradient);
    if (copy != nullptr) vector.Store(value, copy + row);
    sum += value;
    if (gradient.x != nullptr) products = Fma(value, centered, products);
  });
}

void DifferentiateAffine(Rows rows, const OutputGradient& gradient, const float* by_x,
                         const float* constant, float* dx) {
  ForEachRow(rows, [=](auto vector, int64_t row) TALLY_LAMBDA {
    const V centered = Centered(vector, row, gradient);
    const V value = GradientOf(vector, row, centered, gradient);
    // Not fused, so that the constant can cancel it exactly, as it must for a single value.
    V result = value * vector.Load(gradient.affine.scale);
    if (by_x != nullptr) result += Fma(centered, vector.Load(by_x), vector.Load(constant));
    vector.Store(result, dx + row);
  });
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(SumDeviations);
HWY_EXPORT(ApplyAffine);
HWY_EXPORT(SumGradient);
HWY_EXPORT(DifferentiateAffine);

void SumDeviations(Rows rows, const float* x, float* sums) {
  HWY_DYNAMIC_DISPATCH(SumDeviations)(rows, x, sums);
}

void ApplyAffine(Rows rows, const float* x, const Affine& affine, const float* addend, bool rectifies, float* y) {
  HWY_DYNAMIC_DISPATCH(ApplyAffine)(rows, x, affine, addend, rectifies, y);
}

void SumGradient(Rows rows, const OutputGradient& gradient, float* copy, float* sums) {
  HWY_DYNAMIC_DISPATCH(SumGradient)(rows, gradient, copy, sums);
}

void DifferentiateAffine(Rows rows, const OutputGradient& gradient, const float* by_x, const float* constant, float* dx) {
  HWY_DYNAMIC_DISPATCH(DifferentiateAffine)(rows, gradient, by_x, constant, dx);
}

}  // namespace tally::cpu
#endif
