// Brings a product's operands into the form that it reads.
//
// A factor in bf16 is the nearest bfloat16, or zero below 2^-56. Every product of two is then exact
// and a multiple of the least normal float, as is every sum of them. So it makes no difference that
// vdpbf16ps takes denormals for zero, and a processor without it needs no special mode.

#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "cpu/products/product.h"

namespace tally::cpu {

// [panel][step][column].
struct Panels {
  float* data;
  int64_t panel;  // The distance to the next.
  Factors factors;
};

// Rows of a matrix, wherever they lie: row i starts at `data + rows[i].*offset`.
struct ScatteredRows {
  const float* data;  // Null for zeros.
  absl::Span<const Product::Row> rows;
  int64_t Product::Row::* offset;
};

// Copies the first `columns` floats of each row into the panels, from `first_column` on. Each row
// is a step, or half of one.
void CopyToPanels(const ScatteredRows& from, int64_t columns, int64_t first_column,
                  const Panels& to);

// Copies so many steps of a row-major matrix of whole panels, as floats. It writes past the caches,
// which takes half the time if no cache could hold the result anyway.
void StreamToPanels(const float* from, int64_t steps, int64_t columns, const Panels& to);

// Makes pairs of neighbours within each row. A row of odd length ends in a zero.
void PairAlongRows(const float* from, int64_t rows, int64_t length, float* to);
// Makes pairs of the steps of one panel.
void PairSteps(const float* from, int64_t steps, float* to);

}  // namespace tally::cpu
