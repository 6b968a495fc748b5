#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tally::cpu {

// A convolution's filters as the kernels see them. The flat vector has them as
// [output][input][tap].
//
// The kernels write their gradient as [output][tap][input] instead, and leave out the taps that
// only ever meet padding. It stays so while a worker adds slices up, and is put in order once.
struct Filters {
  int tensor;
  int64_t outputs;  // These two are of one group.
  int64_t inputs;
  int taps;
  std::vector<int> live;  // The taps that meet real input, in order.
  int64_t groups = 1;

  int64_t size() const { return groups * outputs * inputs * taps; }
  // Among the live ones.
  int64_t PlaceOf(int tap) const {
    return std::ssize(live) == taps ? tap : std::ranges::lower_bound(live, tap) - live.begin();
  }

  // Forward, a product's columns are the outputs and its depth is the inputs; backward, the
  // reverse.
  int64_t Columns(bool backward) const { return backward ? inputs : outputs; }
  int64_t Depth(bool backward) const { return backward ? outputs : inputs; }

  // Writes one panel of a group's columns as [live tap][depth][column]. Columns past the last are
  // zero.
  void GatherPanel(const float* weights, bool backward, int64_t panel, float* to) const;

  void PutInOrder(float* gradient) const;
};

}  // namespace tally::cpu
