#pragma once

#include <cstdint>
#include <vector>

namespace tally::cpu {

// A convolution's filters as tally's own kernels see them. The flat vector has them as
// [output][input][tap].
//
// Those kernels write their gradient as [output][tap][input] instead, and leave out the taps that
// only ever meet padding. It stays so while a worker adds slices up, and is put in order once.
struct Filters {
  int tensor;
  int64_t outputs;
  int64_t inputs;
  int taps;
  std::vector<int> live;  // The taps that meet real input, in order.

  // Forward, a product's columns are the outputs and its depth is the inputs; backward, the
  // reverse.
  int64_t Columns(bool backward) const { return backward ? inputs : outputs; }
  int64_t Depth(bool backward) const { return backward ? outputs : inputs; }

  // Writes one panel of columns as [live tap][depth][column]. Columns past the last are zero.
  void GatherPanel(const float* weights, bool backward, int64_t panel, float* to) const;
  // For filters of one tap, with inputs in whole panels: writes kPanel steps of depth, from `block
  // * kPanel` on, of every backward panel. It reads in order and writes past the caches, which
  // takes half the time if no cache could hold them anyway.
  void StreamBackwardBlock(const float* weights, int64_t block, float* panels) const;

  void PutInOrder(float* gradient) const;
};

}  // namespace tally::cpu
