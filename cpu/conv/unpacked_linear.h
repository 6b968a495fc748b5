// A linear layer's forward pass for few examples. It takes them as the product's columns, and so
// reads the weights where they lie. The bits are those of the packed form.

#pragma once

#include "cpu/kernels.h"

namespace tally::cpu {

bool SuitsUnpackedLinear(const Filters& filters, const OpSpec& spec);
void RunUnpackedLinear(const OpSpec& spec, const float* from, const float* weights,
                       const float* bias, float* to);

}  // namespace tally::cpu
