// Passes along one row. A sum has 16 partial sums, of every 16th term each, which a fixed tree then
// adds up. So it has the same bits for any width of vector.

#pragma once

#include <cstdint>

namespace tally::cpu {

struct RowNorm {
  int64_t width;
  float eps;
  bool is_centered;  // If not, the mean counts as 0.
};

// `bias` may be null.
void NormalizeRow(const RowNorm& norm, const float* x, const float* weight, const float* bias,
                  float* y);

struct RowGradients {
  float* sums;  // It adds to the weight's gradient here, and to the bias's after that.
  float* dx;    // May be null, or dy.
  bool adds_to_dx;
};
void DifferentiateNormalizedRow(const RowNorm& norm, const float* x, const float* weight,
                                const float* dy, const RowGradients& to);

// Of a softmax, which is e^(x - largest) / sum.
struct SoftmaxScale {
  float largest;
  float sum;
};
// `y` may be `x`.
SoftmaxScale SoftmaxRow(int64_t width, const float* x, float* y);

// Turns each head's pairs by `sense` times their angles. `rotation` has `half` cosines, and then as
// many sines. `y` may be `x`.
void RotateRow(int64_t width, int64_t half, const float* rotation, float sense, const float* x,
               float* y);

}  // namespace tally::cpu
