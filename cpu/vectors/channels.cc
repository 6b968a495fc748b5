#include "cpu/vectors/channels.h"

#include <algorithm>
#include <type_traits>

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

// These passes wait for memory. The processor's own prefetching stops at the end of each page.
template <typename Vector>
HWY_INLINE V Stream(Vector vector, const float* row) {
  __builtin_prefetch(row + vector.at + 1024, 0, 2);
  return vector.Load(row);
}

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
      if (bottom - top == kRowsAtOnce * channels) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kRowsAtOnce; ++i) add(vector, top + i * channels, first, second);
      } else {
        for (int64_t row = top; row < bottom; row += channels) add(vector, row, first, second);
      }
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

// A gradient, and x - mean beside it.
struct Sample {
  V gradient;
  V centered;
};

// Calls `work` with a function that reads a Sample, and has no case left to tell apart.
template <typename Work>
HWY_INLINE void WithReader(const OutputGradient from, const Work& work) {
  const auto choose = [&](auto has_x, const auto& output) TALLY_LAMBDA {
    work([=](auto vector, int64_t row) TALLY_LAMBDA {
      const V centered =
          has_x ? Stream(vector, from.x + row) - vector.Load(from.affine.mean) : hn::Zero(D());
      const auto is_shut = output(vector, row, centered) <= hn::Zero(D());
      return Sample{hn::IfThenZeroElse(is_shut, Stream(vector, from.dy + row)), centered};
    });
  };
  const auto open = [](auto /*vector*/, int64_t /*row*/, V /*centered*/)
                        TALLY_LAMBDA { return Splat(1); };
  const auto stored = [=](auto vector, int64_t row, V /*centered*/)
                          TALLY_LAMBDA { return Stream(vector, from.y + row); };
  const auto repeated = [=](auto vector, int64_t /*row*/, V centered)
                            TALLY_LAMBDA { return AffineOf(vector, centered, from.affine); };
  if (from.x == nullptr)
    return from.y == nullptr ? choose(std::false_type(), open) : choose(std::false_type(), stored);
  if (from.rectifies_affine) return choose(std::true_type(), repeated);
  from.y == nullptr ? choose(std::true_type(), open) : choose(std::true_type(), stored);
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
    const V deviation = Stream(vector, x + row) - vector.Load(origin);
    sum += deviation;
    squares = Fma(deviation, deviation, squares);
  });
}

void ApplyAffine(Rows rows, const float* x, const Affine& affine, const float* addend,
                 bool rectifies, float* y) {
  ForEachRow(rows, [=](auto vector, int64_t row) TALLY_LAMBDA {
    V value = AffineOf(vector, Stream(vector, x + row) - vector.Load(affine.mean), affine);
    if (addend != nullptr) value += Stream(vector, addend + row);
    __builtin_prefetch(y + row + vector.at + 1024, 1, 2);
    vector.Store(rectifies ? Relu(value) : value, y + row);
  });
}

void SumGradient(Rows rows, const OutputGradient& gradient, float* copy, float* sums) {
  WithReader(gradient, [=](const auto read) TALLY_LAMBDA {
    SumRows(rows, sums, [=](auto vector, int64_t row, V& sum, V& products) TALLY_LAMBDA {
      const auto [value, centered] = read(vector, row);
      if (copy != nullptr) vector.Store(value, copy + row);
      sum += value;
      products = Fma(value, centered, products);
    });
  });
}

void DifferentiateAffine(Rows rows, const OutputGradient& gradient, const float* by_x,
                         const float* constant, float* dx) {
  const float* scale = gradient.affine.scale;
  WithReader(gradient, [=](const auto read) TALLY_LAMBDA {
    ForEachRow(rows, [=](auto vector, int64_t row) TALLY_LAMBDA {
      const auto [value, centered] = read(vector, row);
      // Not fused, so that the constant can cancel it exactly, as it must for a single value.
      V result = value * vector.Load(scale);
      if (by_x != nullptr) result += Fma(centered, vector.Load(by_x), vector.Load(constant));
      vector.Store(result, dx + row);
    });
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

void ApplyAffine(Rows rows, const float* x, const Affine& affine, const float* addend,
                 bool rectifies, float* y) {
  HWY_DYNAMIC_DISPATCH(ApplyAffine)(rows, x, affine, addend, rectifies, y);
}

void SumGradient(Rows rows, const OutputGradient& gradient, float* copy, float* sums) {
  HWY_DYNAMIC_DISPATCH(SumGradient)(rows, gradient, copy, sums);
}

void DifferentiateAffine(Rows rows, const OutputGradient& gradient, const float* by_x,
                         const float* constant, float* dx) {
  HWY_DYNAMIC_DISPATCH(DifferentiateAffine)(rows, gradient, by_x, constant, dx);
}

}  // namespace tally::cpu
#endif
