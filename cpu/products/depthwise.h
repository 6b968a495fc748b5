// Products in which each channel meets only itself.

#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "cpu/products/product.h"

namespace tally::cpu {

// For each row and term, the channels at `a + row.a + term.a` go with those at `b + term.b`, and
// with those at `c + row.c`. A term's depth is the number of channels.
struct DepthwiseRows {
  absl::Span<const Product::Row> rows;
  absl::Span<const Product::Term> terms;
  int64_t channels;
};

// As in Product. Any may be null.
struct DepthwiseEnding {
  const float* bias;
  const float* addend;
  bool rectifies;
};

// c = the sum over terms of a * b.
void MultiplyDepthwise(const DepthwiseRows& rows, const float* a, const float* b,
                       DepthwiseEnding ending, float* c);
// b += the sum over rows of a * c.
void AccumulateDepthwise(const DepthwiseRows& rows, const float* a, const float* c, float* b);

}  // namespace tally::cpu
