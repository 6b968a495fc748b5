#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/base/ids.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/vectors/channels.h"
#include "model/executor.h"
#include "model/ops/settings.h"

namespace tally::cpu {

struct OpSpec : CallSpec<void*, float*, const float*> {
  int64_t OutputSize() const { return examples * out.size(); }
  Rows OutputRows() const { return {0, examples * out.pixels(), out.channels}; }
};

// What only planning needs.
struct PlanContext {
  Packings& packings;
  const CompileOptions& options;
};

// What changes from one slice to the next.
struct Pass {
  const Layout& layout;
  const HostWeights& weights;
  const Batch& batch;
  Score* scores;  // For the loss to write; see model/totals.h.

  // In training only.
  float* gradients = nullptr;
  Step step;
  int64_t slice = 0;
  // See SliceTask::onto. Only a kernel that has said so to Packings folds its filters' gradient
  // itself; the engine does it for all else.
  absl::Span<float* const> onto;
  absl::Span<float> row_gradient;  // As in SliceTask.

  // Null for a tensor that the op does not have.
  const float* Weight(std::optional<int> tensor) const {
    return tensor ? weights.flat() + layout.tensor(*tensor).offset() : nullptr;
  }
  float* Gradient(std::optional<int> tensor) const {
    return tensor ? gradients + layout.tensor(*tensor).offset() : nullptr;
  }
  // Adds a finished range of the gradient to `onto`.
  void Fold(Range range) const;
};

using Kernel = OpKernel<Pass>;

struct KernelEntry {
  std::unique_ptr<Kernel> (*plan)(const OpSpec& spec, PlanContext context);
  // Whether backward can add to a gradient that a later node has begun.
  bool adds_to_dx = false;
  bool adds_to_tensors = false;
};
using KernelTable = std::map<std::string_view, KernelEntry>;  // By op.

template <typename Own>
std::unique_ptr<Kernel> Make(const OpSpec& spec, PlanContext context) {
  if constexpr (std::is_constructible_v<Own, const OpSpec&, PlanContext>) {
    return std::make_unique<Own>(spec, context);
  } else {
    return std::make_unique<Own>(spec);
  }
}

// Unless they are one array, or `to` is null.
void CopyArray(const float* from, int64_t size, float* to);
void ZeroArray(int64_t size, float* array);

}  // namespace tally::cpu
