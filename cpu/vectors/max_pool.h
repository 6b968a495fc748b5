#pragma once

#include <cstdint>

#include "model/ops/axis.h"

namespace tally::cpu {

// These take one example, as [row][column][channel]. `winners` lies as y does, and names the pixel
// that each output came from: the first of equals, or the last NaN, as in PyTorch.
void PoolLargest(Axis rows, Axis columns, int64_t channels, const float* x, float* y,
                 float* winners);
void UnpoolLargest(Axis rows, Axis columns, int64_t channels, const float* dy, const float* winners,
                   float* dx);

}  // namespace tally::cpu
