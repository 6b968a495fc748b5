#include "common/numbers/matrix_product.h"

#include <algorithm>
#include <array>

// Highway compiles this file once for each instruction set.
// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/numbers/matrix_product.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A tile of the product stays in registers, and a panel of the right matrix in the nearest cache.
using Tag = hn::ScalableTag<float>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileColumns = 2 * kLanes;
constexpr int64_t kPanelTerms = 192;

HWY_NOINLINE void AddTerms(const std::array<const float*, kTileRows>& rows, const float* panel,
                           int64_t terms, float* tile) {
  const Tag d;
  std::array<hn::Vec<Tag>, 2 * kTileRows> sums;
#pragma GCC unroll 12
  for (int64_t i = 0; i < 2 * kTileRows; ++i) sums[i] = hn::Load(d, tile + i * kLanes);
  for (int64_t term = 0; term < terms; ++term, panel += kTileColumns) {
    const auto low = hn::Load(d, panel);
    const auto high = hn::Load(d, panel + kLanes);
#pragma GCC unroll 6
    for (int64_t row = 0; row < kTileRows; ++row) {
      const auto factor = hn::Set(d, rows[row][term]);
      sums[2 * row] = hn::MulAdd(factor, low, sums[2 * row]);
      sums[2 * row + 1] = hn::MulAdd(factor, high, sums[2 * row + 1]);
    }
  }
#pragma GCC unroll 12
  for (int64_t i = 0; i < 2 * kTileRows; ++i) hn::Store(sums[i], d, tile + i * kLanes);
}

// Copies part of a row of a tile or a panel. A whole one takes no call.
HWY_INLINE void CopyRow(const float* from, int64_t columns, float* to) {
  if (columns < kTileColumns) {
    std::copy_n(from, columns, to);
    return;
  }
  const Tag d;
  hn::StoreU(hn::LoadU(d, from), d, to);
  hn::StoreU(hn::LoadU(d, from + kLanes), d, to + kLanes);
}

// At an edge, the rest of a tile is computed from whatever was there, and dropped.
void Multiply(ProductShape shape, const float* left, const float* right, float* product) {
  HWY_ALIGN std::array<float, kPanelTerms * kTileColumns> panel{};
  HWY_ALIGN std::array<float, kTileRows * kTileColumns> tile{};
  std::fill_n(product, shape.rows * shape.columns, 0.0F);
  for (int64_t term = 0; term < shape.terms; term += kPanelTerms) {
    const int64_t terms = std::min(kPanelTerms, shape.terms - term);
    for (int64_t column = 0; column < shape.columns; column += kTileColumns) {
      const int64_t columns = std::min(kTileColumns, shape.columns - column);
      for (int64_t i = 0; i < terms; ++i)
        CopyRow(right + (term + i) * shape.columns + column, columns, &panel[i * kTileColumns]);
      for (int64_t row = 0; row < shape.rows; row += kTileRows) {
        const int64_t rows = std::min(kTileRows, shape.rows - row);
        std::array<const float*, kTileRows> factors{};
        for (int64_t i = 0; i < kTileRows; ++i)
          factors[i] = left + (row + std::min(i, rows - 1)) * shape.terms + term;
        float* const corner = product + row * shape.columns + column;
        for (int64_t i = 0; i < rows; ++i)
          CopyRow(corner + i * shape.columns, columns, &tile[i * kTileColumns]);
        AddTerms(factors, panel.data(), terms, tile.data());
        for (int64_t i = 0; i < rows; ++i)
          CopyRow(&tile[i * kTileColumns], columns, corner + i * shape.columns);
      }
    }
  }
}

}  // namespace tally::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally {

HWY_EXPORT(Multiply);

void MatrixProduct(ProductShape shape, const float* left, const float* right, float* product) {
  HWY_DYNAMIC_DISPATCH(Multiply)(shape, left, right, product);
}

}  // namespace tally
#endif
