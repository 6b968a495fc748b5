#pragma once

#include <array>
#include <cstdint>

#include "tests/gpu/stand_in/libraries.h"

// What cuDNN's descriptors point to. Pairs are {height, width}.
// NOLINTBEGIN(readability-identifier-naming)
struct cudnnTensorStruct {
  int64_t examples;
  int64_t channels;
  std::array<int64_t, 2> extent;
};
struct cudnnFilterStruct {
  int64_t outputs;
  int64_t inputs;
  std::array<int64_t, 2> extent;
};
struct cudnnConvolutionStruct {
  std::array<int64_t, 2> padding;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> dilation;
  bool flips;  // A true convolution, and not a cross-correlation.
  bool tf32 = true;
  int64_t groups = 1;
};
// NOLINTEND(readability-identifier-naming)

namespace tally::cuda::stand_in {

// y = x * w, all of them packed, in NCHW and KCRS.
struct Convolution {
  enum Operand : uint8_t { kX, kW, kY };

  cudnnTensorStruct x;
  cudnnFilterStruct w;
  cudnnConvolutionStruct how;
  cudnnTensorStruct y;

  bool ShapesAgree() const;
  int64_t SizeOf(Operand operand) const;

  // Each product ties one element of x, one of w and one of y together. Forward, and both
  // gradients, sum the products of two of those into the third. `operands` is by Operand; that of
  // `result` is ignored.
  void Compute(Operand result, std::array<const float*, 3> operands, Blend blend, float* to) const;
};

}  // namespace tally::cuda::stand_in
