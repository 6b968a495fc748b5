// The activations, from our own polynomials. Each is within a few units in the last place.

#pragma once

#include <cstdint>

namespace tally::cpu {

struct Function {
  enum class Kind : uint8_t { kRelu, kTanh, kSigmoid, kGelu };
  Kind kind;
  float slope = 0;  // Of a ReLU, below zero.
};

// `y` may be `x`.
void ApplyFunction(Function function, const float* x, int64_t size, float* y);
// `from` is x for GELU, and y for the others. `dx` may be `dy`.
void DifferentiateFunction(Function function, const float* from, const float* dy, int64_t size,
                           float* dx);

}  // namespace tally::cpu
