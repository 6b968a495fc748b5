#pragma once

#include "cpu/kernels.h"

namespace tally::cpu {

// A linear layer's forward pass, as the weights times the transposed input. It reads the weights
// where they lie, which saves packing them anew in every step.
class UnpackedLinear {
 public:
  // The examples must fill whole panels, and the input must stay in the second cache.
  static bool Suits(const OpSpec& spec);

  UnpackedLinear(const OpSpec& spec, Scratch& staging);
  void Run(const float* weights, const float* bias, bool rectifies) const;

 private:
  OpSpec spec_;
  Scratch& staging_;
};

}  // namespace tally::cpu
