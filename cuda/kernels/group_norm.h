#pragma once

#include "common/host_device.h"
#include "cuda/kernels/batch_norm.h"
#include "cuda/kernels/channel_sums.h"
#include "cuda/kernels/image.h"

namespace tally::cuda {

// What the kernels of a group norm share. A *plane* is one channel of one example. Planes are
// numbered through the whole slice, and so are groups.
struct Grouping {
  Image image;
  int width;               // Planes in a group.
  const Moments* moments;  // By group.
  const float* weight;     // Null if all are 1.

  TALLY_HOST_DEVICE int PlaneAt(int position) const { return position / image.pixels(); }
  TALLY_HOST_DEVICE float WeightOf(int plane) const {
    return weight == nullptr ? 1 : weight[plane % image.channels];
  }
  // A plane's share of the weight's gradient, from its sums of dy, and of dy times x.
  TALLY_HOST_DEVICE double ToWeight(int plane, const Sums& sums) const {
    const Moments& own = moments[plane / width];
    return (sums.of_products - own.mean * sums.of_values) * own.scale;
  }
};

// What a group's gradient loses because its moments follow its values.
struct Feedback {
  float through_mean;
  float through_scale;
};

// An index for each value.
struct NormalizeGroups {
  Grouping groups;
  const float* bias;  // May be null.
  const float* x;
  float* y;

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int plane = groups.PlaneAt(i);
    y[i] = groups.moments[plane / groups.width].Standardize(x[i]) * groups.WeightOf(plane) +
           (bias == nullptr ? 0 : bias[plane % groups.image.channels]);
  }
};

// An index for each channel.
struct GroupAffineGradients {
  Grouping groups;
  ChannelSums planes;
  float* weight_gradient;
  float* bias_gradient;

  TALLY_HOST_DEVICE void operator()(int channel) const {
    double to_weight = 0;
    double to_bias = 0;
    for (int plane = channel; plane < planes.image.channels; plane += groups.image.channels) {
      const Sums sums = planes.Of(plane);
      to_weight += groups.ToWeight(plane, sums);
      to_bias += sums.of_values;
    }
    weight_gradient[channel] = static_cast<float>(to_weight);
    bias_gradient[channel] = static_cast<float>(to_bias);
  }
};

// An index for each group.
struct MeasureFeedback {
  Grouping groups;
  ChannelSums planes;
  Feedback* feedback;

  TALLY_HOST_DEVICE void operator()(int group) const {
    double through_mean = 0;
    double through_scale = 0;
    for (int plane = group * groups.width; plane < (group + 1) * groups.width; ++plane) {
      const Sums sums = planes.Of(plane);
      through_mean += groups.WeightOf(plane) * sums.of_values;
      through_scale += groups.WeightOf(plane) * groups.ToWeight(plane, sums);
    }
    const int count = groups.width * planes.count;
    feedback[group] = {static_cast<float>(through_mean / count),
                       static_cast<float>(through_scale / count)};
  }
};

// An index for each value.
struct NormalizeGroupsBackward {
  Grouping groups;
  const Feedback* feedback;
  const float* x;
  const float* dy;
  float* dx;

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int plane = groups.PlaneAt(i);
    const Moments& moments = groups.moments[plane / groups.width];
    const Feedback& lost = feedback[plane / groups.width];
    dx[i] = moments.scale * (dy[i] * groups.WeightOf(plane) - lost.through_mean -
                             moments.Standardize(x[i]) * lost.through_scale);
  }
};

}  // namespace tally::cuda
