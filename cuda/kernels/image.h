#pragma once

#include "common/host_device.h"

namespace tally::cuda {

// One example's share of a value. On a GPU a slice lies as [example][channel][height][width], and
// has fewer than 2^31 values, so positions are ints: GPUs divide those much faster.
struct Image {
  int channels;
  int height;
  int width;

  TALLY_HOST_DEVICE int pixels() const { return height * width; }
  TALLY_HOST_DEVICE int size() const { return channels * pixels(); }

  TALLY_HOST_DEVICE int ChannelAt(int position) const { return position / pixels() % channels; }

  // Where the value at `position` lies in the graph's order, [example][height][width][channel].
  TALLY_HOST_DEVICE int ChannelsLast(int position) const {
    return (position / size() * pixels() + position % pixels()) * channels + ChannelAt(position);
  }
};

}  // namespace tally::cuda
