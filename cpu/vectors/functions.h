// Element-wise functions. The activations come from our own polynomials, and each is within a
// few units in the last place.

#pragma once

#include <cstdint>

#include "model/ops/activation.h"

namespace tally::cpu {

// `y` may be `x`.
void ApplyFunction(Activation function, const float* x, int64_t size, float* y);
// `from` is x if the function needs that, and otherwise y. `dx` may be `dy`.
void DifferentiateFunction(Activation function, const float* from, const float* dy, int64_t size,
                           float* dx);
// For a function that needs its input: writes y, and replaces x by the derivative there.
void ApplyAndKeepDerivative(Activation function, float* x, int64_t size, float* y);

// In both of these, `to` may be a factor.
void MultiplyEach(const float* left, const float* right, int64_t size, float* to);
// Multiplies by `scale` what is kept, and by 0 what is not.
void ScaleKept(const bool* kept, float scale, const float* from, int64_t size, float* to);

}  // namespace tally::cpu
