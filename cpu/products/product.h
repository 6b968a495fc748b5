#pragma once

#include <cstdint>

#include "absl/types/span.h"

namespace tally::cpu {

// Columns come in panels of this many: one cache line.
inline constexpr int64_t kPanel = 16;

// A length for rows of `size` floats that is an odd number of lines, so that rows spread over all
// of a cache's sets.
constexpr int64_t Pitch(int64_t size) { return ((size + kPanel - 1) / kPanel | 1) * kPanel; }

// c = bias + the sum over `terms` of a · b, on operands that lie where they are.
//
// It is for the shapes at which oneDNN's GEMM spends more on packing than on arithmetic: few rows,
// and weights that are packed once for many calls. Each result is one chain of multiply-adds in the
// order of terms and depth, so its bits follow neither the vector width nor the caches.
struct Product {
  // Where one term's operands start, from `a` and `b`.
  struct Term {
    int64_t a;
    int64_t b;
  };
  static constexpr Term kWhole{0, 0};

  int64_t rows;
  int64_t columns;  // Whole panels.
  int64_t depth;    // Of each term.

  // These give the distances to the next row, the next step of depth, and the next panel.
  const float* a;
  int64_t a_row;
  int64_t a_step;
  const float* b;
  int64_t b_step;
  int64_t b_panel;
  float* c;
  int64_t c_row;

  absl::Span<const Term> terms{&kWhole, 1};
  const float* bias = nullptr;
  // What the next products will read. It is fetched bit by bit while this one runs.
  absl::Span<const float> ahead;
  // Each finished result is added to these in turn. They lie as `c` does, from `addends_at` on, and
  // may be `c` itself.
  absl::Span<float* const> addends;
  int64_t addends_at = 0;
  bool rectifies = false;  // A ReLU comes last.
};

void Multiply(const Product& product);

}  // namespace tally::cpu
