#pragma once

#include <cstdint>
#include <memory>

#include "cuda/slice/lane_resources.h"
#include "cuda/slice/lane_tensors.h"
#include "model/backend.h"
#include "model/graph.h"

namespace tally::cuda {

// What an operator is planned for: one op of a fused graph, on one lane's buffers.
struct OpSpec {
  LaneResources& resources;
  LaneTensors& tensors;
  const CompileOptions& options;
  Dims in;
  Dims out;
  Type type;    // Of all the arrays below,
  Type y_type;  // but that the last layer may give floats.

  // An elementwise op may find y at x, and dx at dy.
  Reserved x;
  Reserved y;
  Reserved dy;  // Null if Backward is never called. That may overwrite it.
  Reserved dx;  // Null if no trained tensor needs it.
  // The same for a second input, if there is one.
  Reserved x2;
  Reserved dx2;
  bool trains;  // Whether the op's tensors want their gradients.
  bool then_relu;
};

// Each has a CUDA graph of its own.
struct Pass {
  int64_t examples;
  bool training;

  friend auto operator<=>(Pass, Pass) = default;
};

// Queues an op's work on its lane's stream. That is captured and then replayed, so it may depend on
// nothing but the pass and the GPU's memory, and it neither allocates nor waits.
class Operator {
 public:
  explicit Operator(const OpSpec& spec) : spec_(spec) {}
  virtual ~Operator() = default;

  // The host's share of each training slice. The slice before has finished its forward pass.
  virtual void Prepare(const SliceTask& /*task*/, Totals& /*totals*/) {}
  virtual void Forward(Pass pass) = 0;
  // Overwrites dx and, if the op trains, the gradients of its tensors.
  virtual void Backward(Pass pass) = 0;

  // Whether it has had to do without a library.
  virtual bool is_slow() const { return false; }

 protected:
  const OpSpec& spec() const { return spec_; }
  LaneResources& resources() const { return spec_.resources; }
  LaneTensors& tensors() const { return spec_.tensors; }
  void Launch(const Kernel& kernel) const { resources().stream().Launch(kernel); }
  Extent OutputExtent(Pass pass) const {
    return Extent::Of(spec_.type, pass.examples * spec_.out.size());
  }

 private:
  OpSpec spec_;
};

using OperatorPtr = std::unique_ptr<Operator>;

// The input's x is the slice's SliceArguments.
OperatorPtr Plan(const op::Input& op, const OpSpec& spec);
OperatorPtr Plan(const op::Linear& op, const OpSpec& spec);
OperatorPtr Plan(const op::Conv& op, const OpSpec& spec);
OperatorPtr Plan(const op::BatchNorm& op, const OpSpec& spec);
OperatorPtr Plan(const op::Activation& op, const OpSpec& spec);
OperatorPtr Plan(const op::Dropout& op, const OpSpec& spec);
OperatorPtr Plan(const op::MaxPool& op, const OpSpec& spec);
OperatorPtr Plan(const op::AvgPool& op, const OpSpec& spec);
OperatorPtr Plan(const op::GroupNorm& op, const OpSpec& spec);
OperatorPtr Plan(const op::Add& op, const OpSpec& spec);
OperatorPtr Plan(const op::Reshape& op, const OpSpec& spec);

}  // namespace tally::cuda
