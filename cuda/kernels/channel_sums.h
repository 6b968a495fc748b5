#pragma once

#include "common/host_device.h"
#include "cuda/kernels/image.h"

// Sums over all examples and pixels of each channel. They take two kernels: SumParts, and then one
// that calls ChannelSums::Of. The order of the additions follows from the shape alone.
namespace tally::cuda {

// In double precision, so that a variance can be had from one pass.
struct Sums {
  double of_values = 0;
  double of_products = 0;
};

struct ChannelSums {
  Image image;
  int count;       // Of values in each channel.
  int parts;       // Value v of a channel belongs to part v % parts, so reads are coalesced.
  Sums* partials;  // [part][channel].

  // About the square root, which makes both kernels' loops as short as they can be.
  static constexpr int PartsFor(int count) {
    int parts = 1;
    while (parts < count / parts) parts *= 2;
    return parts;
  }

  TALLY_HOST_DEVICE Sums Of(int channel) const {
    Sums total;
    for (int part = 0; part < parts; ++part) {
      const Sums& partial = partials[part * image.channels + channel];
      total.of_values += partial.of_values;
      total.of_products += partial.of_products;
    }
    return total;
  }
};

// An index for each part of each channel.
struct SumParts {
  ChannelSums sums;
  const float* values;
  const float* factors;  // The products are of these and the values.

  TALLY_HOST_DEVICE void operator()(int i) const {
    const int channel = i / sums.parts;
    const int part = i % sums.parts;
    const unsigned pixels = sums.image.pixels();
    Sums partial;
    for (unsigned v = part; v < static_cast<unsigned>(sums.count); v += sums.parts) {
      const unsigned at = (v / pixels * sums.image.channels + channel) * pixels + v % pixels;
      const double value = values[at];
      partial.of_values += value;
      partial.of_products += value * factors[at];
    }
    sums.partials[part * sums.image.channels + channel] = partial;
  }
};

// An index for each channel.
struct StoreSums {
  ChannelSums sums;
  float* to;

  TALLY_HOST_DEVICE void operator()(int channel) const {
    to[channel] = static_cast<float>(sums.Of(channel).of_values);
  }
};

}  // namespace tally::cuda
