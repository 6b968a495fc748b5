#pragma once

#include <cstdint>

namespace tally {

// sum[i] = left[i] + right[i]. `sum` may be `left`.
void VectorAdd(const float* left, const float* right, int64_t size, float* sum);

}  // namespace tally
