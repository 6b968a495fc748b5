#include "cpu/vectors/transpose.h"

#include <algorithm>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/transpose.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector's alignment.

// A square whose side is the tag's lanes. Interleaving its halves log2(side) times transposes it.
template <typename Tag>
HWY_INLINE void TransposeSquare(Tag d, const float* from, int64_t from_row, float* to,
                                int64_t to_row) {
  constexpr int kSide = hn::MaxLanes(Tag());
  hn::Vec<Tag> rows[kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(d, from + i * from_row);
#pragma GCC unroll 4
  for (int width = 1; width < kSide; width *= 2) {
    hn::Vec<Tag> mixed[kSide];
#pragma GCC unroll 8
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(d, rows[i], rows[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(d, rows[i], rows[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], d, to + i * to_row);
}

// NOLINTEND(modernize-avoid-c-arrays)

// The last squares of each side overlap those before them.
template <int kSide>
void TransposeBySquares(int64_t rows, int64_t columns, const float* from, int64_t from_row,
                        float* to, int64_t to_row) {
  for (int64_t top = 0; top < rows; top += kSide) {
    const int64_t row = std::min(top, rows - kSide);
    for (int64_t left = 0; left < columns; left += kSide) {
      const int64_t column = std::min(left, columns - kSide);
      const float* corner = from + row * from_row + column;
      if constexpr (kSide == 1) {
        to[column * to_row + row] = *corner;
      } else {
        TransposeSquare(hn::CappedTag<float, kSide>(), corner, from_row, to + column * to_row + row,
                        to_row);
      }
    }
  }
}

void Transpose(int64_t rows, int64_t columns, const float* from, int64_t from_row, float* to,
               int64_t to_row) {
  // AVX2 takes two instructions to interleave whole vectors.
  constexpr int kLarge = kLanes == 16 ? 16 : std::min(kLanes, 4);
  constexpr int kMedium = std::min(kLarge, 8);
  constexpr int kSmall = std::min(kLarge, 4);
  const int64_t side = std::min(rows, columns);
  const auto transpose = side >= kLarge    ? TransposeBySquares<kLarge>
                         : side >= kMedium ? TransposeBySquares<kMedium>
                         : side >= kSmall  ? TransposeBySquares<kSmall>
                                           : TransposeBySquares<1>;
  transpose(rows, columns, from, from_row, to, to_row);
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(Transpose);

void Transpose(int64_t rows, int64_t columns, const float* from, int64_t from_row, float* to,
               int64_t to_row) {
  HWY_DYNAMIC_DISPATCH(Transpose)(rows, columns, from, from_row, to, to_row);
}

}  // namespace tally::cpu
#endif
