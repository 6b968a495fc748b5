// Products of plain matrices of floats, with the bits that product.h defines.

#pragma once

#include <cstdint>

#include "cpu/products/product.h"

namespace tally::cpu {

// The distances to the next row and the next column. One of them is 1.
struct Matrix {
  const float* data;
  int64_t row;
  int64_t column;

  Matrix Transposed() const { return {data, column, row}; }
};

// Into rows of `to_row` floats, which end in zeros up to a whole panel.
void CopyInPanels(Matrix from, int64_t rows, int64_t columns, float* to, int64_t to_row);

struct ProductSizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};
struct ProductTarget {
  float* data;
  int64_t row;
  bool adds = false;  // The chains go on from what is there.
};
// `right` is row-major, and has whole panels.
void MultiplyInPanels(ProductSizes sizes, Matrix left, Matrix right, ProductTarget to);

}  // namespace tally::cpu
