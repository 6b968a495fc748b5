// The functions of `reduce`, for every back end.

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/host_device.h"
#include "model/ops/scalars.h"
#include "model/ops/strided.h"

namespace tally {

struct Reduction {
  enum class Kind : uint8_t { kSum, kLogSumExp, kArgMax, kCumulativeSum };
  static constexpr auto kNames =
      std::to_array<std::string_view>({"sum", "logsumexp", "argmax", "cumsum"});

  static std::optional<Kind> Named(std::string_view name) {
    const auto* found = std::ranges::find(kNames, name);
    if (found == kNames.end()) return std::nullopt;
    return static_cast<Kind>(found - kNames.begin());
  }

  // These take an order as Scorer does. T is double for floats, and otherwise int64_t.
  template <typename T, typename Order>
  TALLY_HOST_DEVICE T Sum(Order order, int64_t line) const {
    return order.Reduce(
        lines.length, T{0}, [&](int64_t i) { return x.Get<T>(lines.At(line, i)); },
        [](T a, T b) { return Plus(a, b); });
  }

  // The first of equals. NaN is the largest.
  template <typename T, typename Order>
  TALLY_HOST_DEVICE int64_t ArgMax(Order order, int64_t line) const {
    const auto is_above = [&](int64_t a, int64_t b) {
      const T one = x.Get<T>(lines.At(line, a));
      const T other = x.Get<T>(lines.At(line, b));
      return one > other ||
             (std::isnan(static_cast<double>(one)) && !std::isnan(static_cast<double>(other)));
    };
    return order.Reduce(
        lines.length, int64_t{0}, [](int64_t i) { return i; },
        [&](int64_t a, int64_t b) { return is_above(b, a) || (b < a && !is_above(a, b)) ? b : a; });
  }

  // From the line's end if `reversed`, which is the gradient.
  template <typename T>
  TALLY_HOST_DEVICE void Accumulate(int64_t line, bool reversed, Scalars y) const {
    T sum = 0;
    for (int64_t i = 0; i < lines.length; ++i) {
      const int64_t at = lines.At(line, reversed ? lines.length - 1 - i : i);
      y.Set(at, sum = Plus(sum, x.Get<T>(at)));
    }
  }

  static constexpr double Plus(double a, double b) { return a + b; }
  static constexpr int64_t Plus(int64_t a, int64_t b) {
    return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  }

  Kind kind;
  Lines lines;
  Scalars x;
};

// Of a `gather`: it takes `count` rows from each table, and zeros for an index that is no row's.
struct Gathering {
  int64_t tables;
  int64_t rows;
  int64_t width;
  int64_t count;
  int64_t tables_per_index;  // So many neighbours have the same list of indices.
  const int64_t* indices;

  // Among the rows of all tables; or -1.
  constexpr int64_t RowOf(int64_t table, int64_t i) const {
    const int64_t row = indices[table / tables_per_index * count + i];
    return row < 0 || row >= rows ? -1 : table * rows + row;
  }
};

}  // namespace tally
