#pragma once

#include <cmath>

#include "common/host_device.h"
#include "cuda/kernels/channel_sums.h"
#include "cuda/kernels/image.h"

namespace tally::cuda {

// Of one channel.
struct Moments {
  float mean;
  float variance;
  float scale;  // What makes the variance 1.

  TALLY_HOST_DEVICE static Moments Of(float mean, float variance, float eps) {
    return {mean, variance, 1 / std::sqrt(variance + eps)};
  }
  TALLY_HOST_DEVICE float Standardize(float x) const { return (x - mean) * scale; }
};

// These four have an index for each channel.

struct MeasureMoments {
  ChannelSums sums;  // Of x, and of x times x.
  float eps;
  Moments* moments;

  TALLY_HOST_DEVICE void operator()(int channel) const {
    const Sums total = sums.Of(channel);
    const double mean = total.of_values / sums.count;
    const auto variance = static_cast<float>(total.of_products / sums.count - mean * mean);
    moments[channel] = Moments::Of(static_cast<float>(mean), variance < 0 ? 0 : variance, eps);
  }
};

struct RecallMoments {
  const float* running_mean;
  const float* running_var;
  float eps;
  Moments* moments;

  TALLY_HOST_DEVICE void operator()(int channel) const {
    moments[channel] = Moments::Of(running_mean[channel], running_var[channel], eps);
  }
};

// Writes a slice's contribution to the running statistics.
struct ReportMoments {
  const Moments* moments;
  float examples;
  float unbias;
  float* mean;
  float* variance;
  float* batches;

  TALLY_HOST_DEVICE void operator()(int channel) const {
    mean[channel] = examples * moments[channel].mean;
    variance[channel] = examples * (unbias * moments[channel].variance);
    if (channel == 0) *batches = 0;
  }
};

struct AffineGradients {
  ChannelSums sums;  // Of dy, and of dy times x.
  const Moments* moments;
  float* weight_gradient;
  float* bias_gradient;

  TALLY_HOST_DEVICE void operator()(int channel) const {
    const Sums total = sums.Of(channel);
    const double centered = total.of_products - moments[channel].mean * total.of_values;
    weight_gradient[channel] = static_cast<float>(centered * moments[channel].scale);
    bias_gradient[channel] = static_cast<float>(total.of_values);
  }
};

// These two have an index for each value.

struct Normalize {
  Image image;
  const Moments* moments;
  const float* weight;
  const float* bias;
  const float* x;
  float* y;

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int channel = image.ChannelAt(i);
    y[i] = moments[channel].Standardize(x[i]) * weight[channel] + bias[channel];
  }
};

struct NormalizeBackward {
  Image image;
  float count;  // Of values in each channel.
  const Moments* moments;
  const float* weight;
  const float* weight_gradient;
  const float* bias_gradient;
  const float* x;
  const float* dy;
  float* dx;

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int channel = image.ChannelAt(i);
    const float through_moments =
        (bias_gradient[channel] + moments[channel].Standardize(x[i]) * weight_gradient[channel]) /
        count;
    dx[i] = (dy[i] - through_moments) * moments[channel].scale * weight[channel];
  }
};

// For a held layer, whose moments do not depend on x.
struct RescaleBackward {
  Image image;
  const Moments* moments;
  const float* weight;
  const float* dy;
  float* dx;

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int channel = image.ChannelAt(i);
    dx[i] = dy[i] * moments[channel].scale * weight[channel];
  }
};

}  // namespace tally::cuda
