#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace tally {

// The integers [lo, hi): slices, examples or offsets.
struct Range {
  int64_t lo = 0;
  int64_t hi = 0;

  int64_t size() const { return hi - lo; }
  bool empty() const { return hi <= lo; }
  bool Contains(int64_t index) const { return lo <= index && index < hi; }
  bool Contains(Range other) const { return lo <= other.lo && other.hi <= hi; }

  // May be empty.
  Range Within(Range other) const { return {std::max(lo, other.lo), std::min(hi, other.hi)}; }

  friend auto operator<=>(Range, Range) = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, Range range) {
    sink.Append(absl::StrCat("[", range.lo, ", ", range.hi, ")"));
  }
};

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

}  // namespace tally
