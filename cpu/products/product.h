#pragma once

#include <cstdint>

#include "absl/types/span.h"

namespace tally::cpu {

// Columns come in panels of this many: one cache line.
inline constexpr int64_t kPanel = 16;

// A length for rows of `size` floats that is an odd number of lines, so that rows spread over all
// of a cache's sets.
constexpr int64_t Pitch(int64_t size) { return ((size + kPanel - 1) / kPanel | 1) * kPanel; }

// What each float of a product's operands holds: one factor, or the bits of two bfloat16 from
// successive steps of depth, the earlier in the low half. See panels.h.
enum class Factors : uint8_t { kFloats, kPairs };

constexpr int64_t StepsFor(int64_t factors, Factors kind) {
  return kind == Factors::kPairs ? (factors + 1) / 2 : factors;
}

// c = the sum over `terms` of a · b, on operands that lie where they are.
//
// Each result is one chain of fused multiply-adds from zero, in the order of terms and depth. Of a
// pair, the later factor comes first, as in AVX-512's vdpbf16ps. So its bits follow neither the
// vector width nor the caches, nor how a caller cuts the rows and columns up.
struct Product {
  // Where one term's operands start, from `a` and `b`, and how many steps it has.
  struct Term {
    int64_t a;
    int64_t b;
    int64_t depth;
  };
  // Where one row starts, from `a` and `c`.
  struct Row {
    int64_t a;
    int64_t c;
  };

  int64_t rows;
  int64_t columns;  // `b` has whole panels even if `c` does not.
  absl::Span<const Term> terms;
  Factors factors = Factors::kFloats;

  // These give the distances to the next row, the next step of depth, and the next panel.
  const float* a;
  int64_t a_row = 0;
  int64_t a_step = 1;
  const float* b;
  int64_t b_step = kPanel;
  int64_t b_panel;
  float* c;
  int64_t c_row = 0;
  const Row* scattered = nullptr;  // If set, it has each row, in place of `a_row` and `c_row`.

  // If set, the chains go on from these results of earlier terms. They lie as `c` does.
  const float* resumed = nullptr;
  // Then come the bias; each of the addends, which lie as `c` does from `addends_at` on, and may be
  // `c` itself; and a ReLU.
  const float* bias = nullptr;
  absl::Span<float* const> addends;
  int64_t addends_at = 0;
  bool rectifies = false;

  // What the next products will read. It is fetched bit by bit while this one runs.
  absl::Span<const float> ahead;
  bool fetches_c = false;  // For results that are in no cache of this core.
};

void Multiply(const Product& product);

// Runs so many fused multiply-adds of whole vectors on nothing but registers, and returns how many
// floating-point operations that was. It measures the processor's peak.
double RunBareMultiplyAdds(int64_t count);

}  // namespace tally::cpu
