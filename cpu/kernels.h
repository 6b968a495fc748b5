#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "common/base/ids.h"
#include "common/numbers/totals.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/vectors/channels.h"
#include "model/graph.h"

namespace tally::cpu {

// What a kernel is planned for: one op of a fused graph, at one batch size, on one lane's buffers.
struct OpSpec {
  int64_t examples;
  bool training;
  Dims in;
  Dims out;

  // An elementwise op may find y at x, and dx at dy. A norm may find its last input's gradient at
  // dy.
  const float* x;
  float* y;
  float* dy;  // Null if Backward is never called.
  float* dx;  // Null if no trained tensor needs it.
  // The same for a second input, or null.
  const float* x2;
  float* dx2;
  bool trains;     // Backward is called, and the op's tensors want their gradients.
  bool then_relu;  // y and dy are those of a ReLU after the op; see model/fusion.h.
  // Backward adds to dx, where a later op has begun it. Only for convolutions and linear layers.
  bool adds_to_dx;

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

  // In training only.
  float* gradients = nullptr;
  Step step;
  int64_t slice = 0;
  Totals* totals = nullptr;
  // See SliceTask::onto. Only a kernel that has said so to Packings folds its filters' gradient
  // itself; the engine does it for all else.
  absl::Span<float* const> onto;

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

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void Forward(const Pass& pass) = 0;
  // Overwrites dx and, if the op trains, the gradients of its tensors. It may destroy dy.
  virtual void Backward(const Pass& pass) = 0;
};

std::unique_ptr<Kernel> PlanKernel(const op::Linear& op, const OpSpec& spec, PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::Conv& op, const OpSpec& spec, PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::BatchNorm& op, const OpSpec& spec,
                                   PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::Activation& op, const OpSpec& spec,
                                   PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::Dropout& op, const OpSpec& spec, PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::MaxPool& op, const OpSpec& spec, PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::AvgPool& op, const OpSpec& spec, PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::GroupNorm& op, const OpSpec& spec,
                                   PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::Add& op, const OpSpec& spec, PlanContext context);
std::unique_ptr<Kernel> PlanKernel(const op::Reshape& op, const OpSpec& spec, PlanContext context);

}  // namespace tally::cpu
