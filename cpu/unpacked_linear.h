#pragma once

#include "cpu/kernels.h"

namespace tally::cpu {

// A linear layer's forward pass, as the weights times the transposed input. It reads the weights
// where they lie, which saves packing them anew in every step.
class Unpacked {
 public:
  // The examples must fill whole panels, and the input must stay in the second cache.
  static bool Suits(const Site& site);

  Unpacked(const Site& site, Scratch& staging);
  void Run(const float* weights, const float* bias, bool rectifies) const;

 private:
  Site site_;
  Scratch& staging_;
};

}  // namespace tally::cpu
