#pragma once

#include <cmath>
#include <cstdint>

#include "common/numbers/bfloat16.h"

namespace tally {

// Rounds to bfloat16, and takes magnitudes below 2^-60 for zero and those above 2^60 for infinite.
// The product of two such numbers is exact in a float, so it makes no difference whether a
// processor fuses it with an addition.
inline float AsFactor(float value) {
  const float magnitude = std::abs(value);
  if (magnitude < 0x1p-60F) return 0;
  return magnitude > 0x1p60F ? value * 0x1p127F : RoundToBfloat16(value);
}

struct ProductShape {
  int64_t rows;
  int64_t terms;
  int64_t columns;
};

// Multiplies row-major matrices whose elements come from AsFactor. Each sum takes its terms in
// order, so any processor gives the same bits.
void MatrixProduct(ProductShape shape, const float* left, const float* right, float* product);

}  // namespace tally
