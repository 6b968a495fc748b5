#pragma once

#include <cmath>
#include <numbers>

#include "common/bfloat16.h"
#include "common/host_device.h"
#include "common/random.h"
#include "cuda/kernels/image.h"

// Kernels with an index for each value that they write.
namespace tally::cuda {

struct Fill {
  float value;
  float* to;

  TALLY_HOST_DEVICE void operator()(int i) const { to[i] = value; }
};

struct Sum {
  const float* left;
  const float* right;
  float* to;

  TALLY_HOST_DEVICE void operator()(int i) const { to[i] = left[i] + right[i]; }
};

// For `wire: bf16`.
struct RoundedSum {
  const float* left;
  const float* right;
  float* to;

  TALLY_HOST_DEVICE void operator()(int i) const {
    to[i] = RoundToBfloat16(RoundToBfloat16(left[i]) + RoundToBfloat16(right[i]));
  }
};

struct ToChannelsFirst {
  Image image;
  const float* from;
  float* to;

  TALLY_HOST_DEVICE void operator()(int i) const { to[i] = from[image.ChannelsLast(i)]; }
};

struct AddBias {
  Image image;
  const float* bias;
  float* y;

  TALLY_HOST_DEVICE void operator()(int i) const { y[i] += bias[image.ChannelAt(i)]; }
};

// All but Gelu differentiate from the output, so forward may overwrite the input.
struct Relu {
  float slope = 0;

  TALLY_HOST_DEVICE float Forward(float x) const { return x < 0 ? slope * x : x; }  // NaN stays.
  TALLY_HOST_DEVICE float Backward(float y, float dy) const { return y > 0 ? dy : slope * dy; }
};

struct Gelu {
  TALLY_HOST_DEVICE static float Below(float x) {
    return 0.5F * (1 + std::erf(x / std::numbers::sqrt2_v<float>));
  }
  TALLY_HOST_DEVICE static float Forward(float x) { return x * Below(x); }
  TALLY_HOST_DEVICE static float Backward(float x, float dy) {
    constexpr float kPeak = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    return dy * (Below(x) + x * kPeak * std::exp(-0.5F * x * x));
  }
};

struct Tanh {
  TALLY_HOST_DEVICE static float Forward(float x) { return std::tanh(x); }
  TALLY_HOST_DEVICE static float Backward(float y, float dy) { return dy * (1 - y * y); }
};
struct Sigmoid {
  TALLY_HOST_DEVICE static float Forward(float x) { return 1 / (1 + std::exp(-x)); }
  TALLY_HOST_DEVICE static float Backward(float y, float dy) { return dy * y * (1 - y); }
};

template <typename Function>
struct Activate {
  const float* x;
  float* y;
  Function function;

  TALLY_HOST_DEVICE void operator()(int i) const { y[i] = function.Forward(x[i]); }
};

template <typename Function>
struct ActivateBackward {
  const float* kept;  // The output, or the input.
  const float* dy;
  float* dx;
  Function function;

  TALLY_HOST_DEVICE void operator()(int i) const { dx[i] = function.Backward(kept[i], dy[i]); }
};

// Both directions of dropout: drawing again costs less than keeping a mask.
struct Drop {
  Image image;
  Random draws;
  float rate;
  const float* from;
  float* to;

  TALLY_HOST_DEVICE void operator()(int i) const {
    to[i] = from[i] * (draws.Uniform(image.ChannelsLast(i)) < rate ? 0 : 1 / (1 - rate));
  }
};

}  // namespace tally::cuda
