#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "common/ids.h"
#include "cuda/lane.h"
#include "model/backend.h"
#include "model/graph.h"

namespace tally::cuda {

// What an operator is planned for: one op, on one lane's buffers.
struct Site {
  Lane& lane;
  Image in;
  Image out;

  // An elementwise op may find y at x, and dx at dy.
  const float* x;
  float* y;
  float* dy;  // Null if Backward is never called.
  float* dx;  // Null if nothing is learnt from it.
  // The same for a second input.
  const float* x2;
  float* dx2;
  bool trains;  // Whether the op's tensors want their gradients.
};

// What changes from one slice to the next.
struct Pass {
  const Layout& layout;
  int64_t examples;
  const float* weights;

  // In training only.
  float* gradients = nullptr;
  Step step;
  int64_t slice = 0;
  Totals* totals = nullptr;

  bool training() const { return gradients != nullptr; }
  int64_t SizeOf(Image image) const { return examples * image.size(); }
  const float* Weight(int tensor) const { return weights + layout.tensor(tensor).offset(); }
  float* Gradient(int tensor) const { return gradients + layout.tensor(tensor).offset(); }
};

// Queues an op's work on its lane's stream.
class Operator {
 public:
  explicit Operator(const Site& site) : site_(site) {}
  virtual ~Operator() = default;

  // Must not write to the gradients, which another stream may still be reading.
  virtual void Forward(const Pass& pass) = 0;
  // Overwrites dx and, if the op trains, the gradients of its tensors.
  virtual void Backward(const Pass& pass) = 0;

 protected:
  const Site& site() const { return site_; }
  Lane& lane() const { return site_.lane; }
  const Gpu& gpu() const { return lane().gpu(); }
  void Launch(int64_t count, const Kernel& kernel) const { lane().stream().Launch(count, kernel); }

 private:
  Site site_;
};

using OperatorPtr = std::unique_ptr<Operator>;

// The input's x is the batch as it was uploaded.
OperatorPtr Plan(const op::Input& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::Linear& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::Conv& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::BatchNorm& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::Activation& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::Dropout& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::MaxPool& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::AvgPool& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::GroupNorm& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::Add& op, const Site& site, const CompileOptions& options);
OperatorPtr Plan(const op::Reshape& op, const Site& site, const CompileOptions& options);

// Adds a bias, if there is one, to the output of another operator.
OperatorPtr WithBias(OperatorPtr product, std::optional<int> bias, const Site& site,
                     const CompileOptions& options);

}  // namespace tally::cuda
