// The ways to compute a convolution, besides the direct one. Each has its own
// order of sums, so the job and the shapes alone choose among them.

#pragma once

#include <memory>

#include "cpu/kernels.h"
#include "cpu/products/product.h"

namespace tally::cpu {

// Their kernels apply the bias and any ReLU going forward. Going backward they get a dy that has
// been through both.

// Winograd's method needs a quarter of the multiplications of a 3x3 kernel, and a sixth of a 5x5.
// It stays in fp32 under `precision: bf16`, since its transforms would magnify that rounding.
bool TakesWinograd(const Convolution& op, const OpSpec& spec, const CompileOptions& options);
// The size of its filters' planes, for one direction.
int64_t WinogradFloats(const Convolution& op, const OpSpec& spec);
std::unique_ptr<Kernel> PlanWinograd(const Convolution& op, const OpSpec& spec,
                                     PlanContext context);

// For a group to each channel. Memory bounds it, so it too stays in fp32.
bool IsDepthwise(const Convolution& op, const OpSpec& spec);
std::unique_ptr<Kernel> PlanDepthwise(const Convolution& op, const OpSpec& spec,
                                      PlanContext context);

inline Factors FactorsOf(const CompileOptions& options) {
  return options.precision == proto::BF16 ? Factors::kPairs : Factors::kFloats;
}

}  // namespace tally::cpu
