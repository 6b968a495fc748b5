#pragma once

#include <cstdint>

namespace tally::cpu {

// to[column * to_row + row] = from[row * from_row + column].
void Transpose(int64_t rows, int64_t columns, const float* from, int64_t from_row, float* to,
               int64_t to_row);

}  // namespace tally::cpu
