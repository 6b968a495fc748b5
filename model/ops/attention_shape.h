#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tally {

// Of one example. Its queries, keys and values each lie as [position][head][width].
struct AttentionShape {
  // Where one of the three lies: in which input, from where in a row, and how long the rows are.
  struct Operand {
    int input;
    int64_t offset;
    int64_t row;
  };

  int64_t queries;
  int64_t keys;
  int64_t heads;
  int64_t kv_heads;  // Each serves so many neighbouring heads of queries:
  constexpr int64_t group() const { return heads / kv_heads; }
  int64_t width;
  Operand q;
  Operand k;
  Operand v;
  bool is_causal;
  int64_t mask_size;  // 0 without a mask.
  int64_t mask_row;   // 0 if all queries share one row.

  float scale() const { return static_cast<float>(1 / std::sqrt(static_cast<double>(width))); }
  constexpr Operand out() const { return {0, 0, heads * width}; }

  // No query before `end` sees more than so many of the first keys.
  constexpr int64_t KeysBefore(int64_t end) const { return is_causal ? std::min(end, keys) : keys; }
  // `masks` are those of the slice, or null.
  constexpr bool Sees(const bool* masks, int64_t example, int64_t query, int64_t key) const {
    return key < KeysBefore(query + 1) &&
           (masks == nullptr || masks[example * mask_size + query * mask_row + key]);
  }
  // For dropout.
  constexpr int64_t PositionOf(int64_t example, int64_t head, int64_t query, int64_t key) const {
    return ((example * heads + head) * queries + query) * keys + key;
  }
};

}  // namespace tally
