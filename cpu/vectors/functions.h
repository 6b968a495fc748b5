// The activations, from our own polynomials. Each is within a few units in the last place.

#pragma once

#include <cstdint>

#include "model/graph.h"

namespace tally::cpu {

// `y` may be `x`.
void ApplyFunction(op::Activation function, const float* x, int64_t size, float* y);
// `from` is x for GELU, and y for the others. `dx` may be `dy`.
void DifferentiateFunction(op::Activation function, const float* from, const float* dy,
                           int64_t size, float* dx);

}  // namespace tally::cpu
