// Long sums for each channel. Their rows are cut into parts at places that follow from the shape.
// Each part is summed in floats, and the parts in doubles.

#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "cpu/vectors/channels.h"

namespace tally::cpu {

// All of these run on several threads, and so may their callbacks.
void ForEachPart(Rows rows, absl::FunctionRef<void(Rows)> visit);

struct Moments {
  double mean;
  double variance;
};
void MeasureChannels(Rows rows, const float* x,
                     absl::FunctionRef<void(int64_t channel, Moments)> take);

// See SumGradient.
struct GradientSums {
  double of_gradient;
  double of_products;
};
void SumChannels(Rows rows, const OutputGradient& gradient, float* copy,
                 absl::FunctionRef<void(int64_t channel, GradientSums)> take);

}  // namespace tally::cpu
