#include "cpu/products/matrices.h"

#include <algorithm>
#include <cstring>

#include "common/base/range.h"
#include "cpu/vectors/transpose.h"

namespace tally::cpu {

void CopyInPanels(Matrix from, int64_t rows, int64_t columns, float* to, int64_t to_row) {
  if (from.column != 1) Transpose(columns, rows, from.data, from.column, to, to_row);
  for (int64_t row = 0; row < rows; ++row, to += to_row) {
    if (from.column == 1) std::memcpy(to, from.data + row * from.row, columns * sizeof(float));
    std::fill(to + columns, to + RoundUp(columns, kPanel), 0.0F);
  }
}

void MultiplyInPanels(ProductSizes sizes, Matrix left, Matrix right, ProductTarget to) {
  const Product::Term term{0, 0, sizes.depth};
  Multiply({.rows = sizes.rows,
            .columns = sizes.columns,
            .terms = {&term, 1},
            .a = left.data,
            .a_row = left.row,
            .a_step = left.column,
            .b = right.data,
            .b_step = right.row,
            .b_panel = kPanel,
            .c = to.data,
            .c_row = to.row,
            .resumed = to.adds ? to.data : nullptr});
}

}  // namespace tally::cpu
