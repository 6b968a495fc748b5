// Plain loops, which the compiler turns into vectors of each instruction set.

#pragma once

#include <array>
#include <cstdint>

#include "model/ops/function.h"

namespace tally::cpu {

// Those that a function does not read may be any of the others.
using Operands = std::array<const float*, kMostOperands>;

// `y` may be an operand.
void MapEach(MapFunction function, const Operands& x, int64_t size, float* y);
// `to` may be `dy`.
void MapGradient(MapFunction function, int operand, const Operands& x, const float* dy,
                 int64_t size, float* to);

// Sums `rows` rows, `row` floats apart, in order and in double precision.
inline constexpr int64_t kMostColumns = 256;
void SumColumns(const float* x, int64_t rows, int64_t row, int64_t columns, float* sums);
// It has 16 partial sums, of every 16th term each.
float SumRow(const float* x, int64_t size);

}  // namespace tally::cpu
