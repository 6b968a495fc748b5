// Convolutions that are faster than oneDNN's, each for the shapes that suit it.

#pragma once

#include <memory>

#include "cpu/kernels.h"

namespace tally::cpu {

// A layer with so many does not stay in any cache.
inline constexpr int64_t kUncachedWeights = 1 << 20;

// Only oneDNN's kernels have groups, and use several threads.
inline bool AllowsOwnConv(const op::Conv& op, const CompileOptions& options) {
  return op.groups == 1 && options.threads_per_slice == 1;
}

// Winograd's method needs a quarter of the multiplications of a 3x3 kernel, and a sixth of a 5x5.
// The job and the shapes alone decide whether a convolution takes it.
bool TakesWinograd(const op::Conv& op, const OpSpec& spec, const CompileOptions& options);
// The size of its filters' planes, for one direction.
int64_t WinogradFloats(const op::Conv& op, const OpSpec& spec);
std::unique_ptr<Kernel> PlanWinograd(const op::Conv& op, const OpSpec& spec, PlanContext context);

// On a small image most of a kernel's taps meet padding. This multiplies only the others.
bool SuitsTaps(const OpSpec& spec);
std::unique_ptr<Kernel> PlanTaps(const op::Conv& op, const OpSpec& spec, PlanContext context);

}  // namespace tally::cpu
