#pragma once

#include <array>
#include <compare>
#include <cstdint>

#include "cuda/kernels/block.h"
#include "cuda/kernels/pack.h"

// Plain convolutions, for a shape that NVIDIA's libraries do not take. They are slow.
namespace tally::cuda {

// y = x * w, with filters as [output][row][column][input]. Pairs are {height, width}.
struct ConvShape {
  using Pair = std::array<int, 2>;

  int examples;
  int inputs;
  int outputs;
  int groups = 1;
  Pair in = {1, 1};
  Pair out = {1, 1};
  Pair kernel = {1, 1};
  Pair stride = {1, 1};
  Pair padding = {0, 0};
  Pair dilation = {1, 1};

  friend auto operator<=>(const ConvShape&, const ConvShape&) = default;

  TALLY_HOST_DEVICE int taps() const { return kernel[0] * kernel[1]; }
  TALLY_HOST_DEVICE int depth() const { return inputs / groups; }
  TALLY_HOST_DEVICE int in_pixels() const { return examples * in[0] * in[1]; }
  TALLY_HOST_DEVICE int out_pixels() const { return examples * out[0] * out[1]; }

  // These two number pixels through the whole slice, and give -1 if the tap meets none.
  TALLY_HOST_DEVICE int InputUnder(int pixel, int tap) const {
    const int row =
        pixel / out[1] % out[0] * stride[0] + tap / kernel[1] * dilation[0] - padding[0];
    const int column = pixel % out[1] * stride[1] + tap % kernel[1] * dilation[1] - padding[1];
    if (row < 0 || row >= in[0] || column < 0 || column >= in[1]) return -1;
    return (pixel / out[1] / out[0] * in[0] + row) * in[1] + column;
  }
  TALLY_HOST_DEVICE int OutputOver(int pixel, int tap) const {
    const int top = pixel / in[1] % in[0] + padding[0] - tap / kernel[1] * dilation[0];
    const int left = pixel % in[1] + padding[1] - tap % kernel[1] * dilation[1];
    if (top < 0 || top % stride[0] != 0 || top / stride[0] >= out[0]) return -1;
    if (left < 0 || left % stride[1] != 0 || left / stride[1] >= out[1]) return -1;
    return (pixel / in[1] / in[0] * out[0] + top / stride[0]) * out[1] + left / stride[1];
  }

  TALLY_HOST_DEVICE int FirstInputOf(int output) const {
    return output / (outputs / groups) * depth();
  }
  TALLY_HOST_DEVICE int64_t FilterAt(int output, int tap) const {
    return (int64_t{output} * taps() + tap) * depth();
  }
};

// Each of the three writes one of these, from the other two or their gradients.
struct ConvOperands {
  Numbers x;
  Numbers w;
  Numbers y;
};

struct Convolve : ConvShape, ConvOperands {
  int blocks() const { return BlocksFor(out_pixels() * outputs); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(out_pixels() * outputs, [&](int i) {
      const int output = i % outputs;
      float sum = 0;
      for (int tap = 0; tap < taps(); ++tap) {
        const int pixel = InputUnder(i / outputs, tap);
        for (int c = 0; pixel >= 0 && c < depth(); ++c) {
          sum += x[pixel * inputs + FirstInputOf(output) + c] * w[FilterAt(output, tap) + c];
        }
      }
      y.Set(i, sum);
    });
  }
};

struct ConvolveToInput : ConvShape, ConvOperands {
  int blocks() const { return BlocksFor(in_pixels() * inputs); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(in_pixels() * inputs, [&](int i) {
      const int each = outputs / groups;
      const int first = i % inputs / depth() * each;
      float sum = 0;
      for (int tap = 0; tap < taps(); ++tap) {
        const int pixel = OutputOver(i / inputs, tap);
        for (int output = first; pixel >= 0 && output < first + each; ++output) {
          sum += y[pixel * outputs + output] * w[FilterAt(output, tap) + i % depth()];
        }
      }
      x.Set(i, sum);
    });
  }
};

// A block for each tap of each filter.
struct ConvolveToFilter : ConvShape, ConvOperands {
  int blocks() const { return outputs * taps(); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    const int output = block.index() / taps();
    const int tap = block.index() % taps();
    for (int c = 0; c < depth(); ++c) {
      const double sum = block.Sum(out_pixels(), [&](int64_t over) {
        const int pixel = InputUnder(static_cast<int>(over), tap);
        return pixel < 0
                   ? 0
                   : x[pixel * inputs + FirstInputOf(output) + c] * y[over * outputs + output];
      });
      block.ForThreads([&](int thread) {
        if (thread == 0) w.Set(FilterAt(output, tap) + c, static_cast<float>(sum));
      });
    }
  }
};

}  // namespace tally::cuda
