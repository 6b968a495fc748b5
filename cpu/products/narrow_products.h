#pragma once

#include <cstdint>

#include "cpu/products/winograd_transforms.h"

namespace tally::cpu {

inline constexpr int64_t kLeastNarrowRows = 8;

// c = a · b in each of `planes`, with the bits of Multiply, where every row of each is one panel.
// Products so small are over before Multiply has worked out their addresses, and here those are
// constants. If `transposed`, a row of `a` is a step of depth.
void MultiplyNarrow(int planes, int64_t rows, int64_t depth, bool transposed, const Planes& a,
                    const Planes& b, const Planes& c);

}  // namespace tally::cpu
