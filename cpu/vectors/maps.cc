#include "cpu/vectors/maps.h"

#include <algorithm>
#include <numeric>
#include <type_traits>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/maps.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// Calls `loop` with the function as a constant, if it is one that takes much of a model's time.
template <typename Loop>
HWY_INLINE void WithFunction(MapFunction function, const Loop& loop) {
  const auto tried = [&]<MapFunction... kCommon>() TALLY_LAMBDA {
    return ((function == kCommon && (loop(std::integral_constant<MapFunction, kCommon>()), true)) ||
            ...);
  };
  using enum MapFunction;
  if (!tried.template operator()<kAdd, kSubtract, kMultiply, kDivide, kLess, kWhere, kHardsigmoid,
                                 kHardswish, kHardtanh>()) {
    loop(function);
  }
}

void MapEach(MapFunction function, const Operands& x, int64_t size, float* y) {
  WithFunction(function, [=, a = x[0], b = x[1], c = x[2]](auto own) TALLY_LAMBDA {
#pragma GCC ivdep
    for (int64_t i = 0; i < size; ++i) y[i] = Apply(own, a[i], b[i], c[i]);
  });
}

void MapGradient(MapFunction function, int operand, const Operands& x, const float* dy,
                 int64_t size, float* to) {
  WithFunction(function, [=, a = x[0], b = x[1], c = x[2]](auto own) TALLY_LAMBDA {
#pragma GCC ivdep
    for (int64_t i = 0; i < size; ++i) to[i] = GradientOf(own, operand, a[i], b[i], c[i], dy[i]);
  });
}

void SumColumns(const float* x, int64_t rows, int64_t row, int64_t columns, float* sums) {
  std::array<double, kMostColumns> totals;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::copy_n(x, columns, totals.begin());
  for (int64_t i = 1; i < rows; ++i) {
    for (int64_t column = 0; column < columns; ++column) totals[column] += x[i * row + column];
  }
  for (int64_t column = 0; column < columns; ++column)
    sums[column] = static_cast<float>(totals[column]);
}

float SumRow(const float* x, int64_t size) {
  constexpr int64_t kParts = 16;
  std::array<double, kParts> parts{};
  int64_t at = 0;
  for (; at + kParts <= size; at += kParts) {
    for (int64_t i = 0; i < kParts; ++i) parts[i] += x[at + i];
  }
  const double most = at == 0 ? 0 : std::accumulate(parts.begin(), parts.end(), 0.0);
  return static_cast<float>(std::accumulate(x + at, x + size, most));
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(MapEach);
HWY_EXPORT(MapGradient);
HWY_EXPORT(SumColumns);
HWY_EXPORT(SumRow);

void MapEach(MapFunction function, const Operands& x, int64_t size, float* y) {
  HWY_DYNAMIC_DISPATCH(MapEach)(function, x, size, y);
}

void MapGradient(MapFunction function, int operand, const Operands& x, const float* dy,
                 int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(MapGradient)(function, operand, x, dy, size, to);
}

void SumColumns(const float* x, int64_t rows, int64_t row, int64_t columns, float* sums) {
  HWY_DYNAMIC_DISPATCH(SumColumns)(x, rows, row, columns, sums);
}

float SumRow(const float* x, int64_t size) { return HWY_DYNAMIC_DISPATCH(SumRow)(x, size); }

}  // namespace tally::cpu
#endif
