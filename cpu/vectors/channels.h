// Passes over values that lie as [row][channel], for norms and biases. Each sum goes down one
// channel, in a fixed order.

#pragma once

#include <cstdint>

namespace tally::cpu {

// In every array of a pass.
struct Rows {
  int64_t first;
  int64_t count;
  int64_t channels;
};

// y = (x - mean) * scale + shift. Each of these has a float for each channel.
struct Affine {
  const float* mean;
  const float* scale;
  const float* shift;
};

// Writes three rows: the sums of x - origin, those of its square, and the origin. That is the mean
// of a few rows, and near enough to the mean of all that a variance from the sums keeps its digits.
void SumDeviations(Rows rows, const float* x, float* sums);

// Then it adds `addend`, unless that is null, and applies any ReLU.
void ApplyAffine(Rows rows, const float* x, const Affine& affine, const float* addend,
                 bool rectifies, float* y);

// The gradient that comes back to an op: dy, but 0 where a ReLU after the op was shut.
struct OutputGradient {
  const float* dy;
  const float* x = nullptr;
  Affine affine{};
  // With a ReLU, one of these tells where it was open. To apply `affine` again reads less memory.
  const float* y = nullptr;
  bool rectifies_affine = false;
};

// The sums of the gradient and then, if there is an x, those of its products with x - mean. Unless
// `copy` is null, it gets the gradient; it may be dy.
void SumGradient(Rows rows, const OutputGradient& gradient, float* copy, float* sums);

// dx = gradient * scale + ((x - mean) * by_x + constant), or without `by_x` the first term alone.
// `dx` may be dy.
void DifferentiateAffine(Rows rows, const OutputGradient& gradient, const float* by_x,
                         const float* constant, float* dx);

}  // namespace tally::cpu
