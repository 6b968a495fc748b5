#pragma once

#include <cmath>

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

struct Accumulate {
  const float* addend;
  float* sum;

  TALLY_HOST_DEVICE void operator()(int i) const { sum[i] += addend[i]; }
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

// Activations differentiate from the output, so forward may overwrite the input.
struct Relu {
  TALLY_HOST_DEVICE static float Forward(float x) { return x < 0 ? 0 : x; }  // NaN stays NaN.
  TALLY_HOST_DEVICE static float Backward(float y, float dy) { return y > 0 ? dy : 0; }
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

  TALLY_HOST_DEVICE void operator()(int i) const { y[i] = Function::Forward(x[i]); }
};

template <typename Function>
struct ActivateBackward {
  const float* y;
  const float* dy;
  float* dx;

  TALLY_HOST_DEVICE void operator()(int i) const { dx[i] = Function::Backward(y[i], dy[i]); }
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
