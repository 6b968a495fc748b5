// Activations, dropout and addition.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "common/numbers/vector_add.h"
#include "cpu/kernels.h"

namespace tally::cpu {
namespace {

// All but GELU differentiate from the output, so forward may overwrite the input.
dnnl::algorithm AlgorithmOf(op::Activation::Kind kind) {
  switch (kind) {
    case op::Activation::Kind::kRelu:
      return dnnl::algorithm::eltwise_relu_use_dst_for_bwd;
    case op::Activation::Kind::kTanh:
      return dnnl::algorithm::eltwise_tanh_use_dst_for_bwd;
    case op::Activation::Kind::kSigmoid:
      return dnnl::algorithm::eltwise_logistic_use_dst_for_bwd;
    case op::Activation::Kind::kGelu:
      return dnnl::algorithm::eltwise_gelu_erf;
  }
  return dnnl::algorithm::undef;
}

class Activation final : public Kernel {
 public:
  Activation(const OpSpec& spec, const dnnl::eltwise_forward::primitive_desc& desc,
             LaneResources& resources)
      : spec_(spec),
        from_input_(desc.get_algorithm() == dnnl::algorithm::eltwise_gelu_erf),
        forward_(resources, desc, {DNNL_ARG_SRC, DNNL_ARG_DST}) {
    if (spec.dx == nullptr) return;
    const Desc value = desc.dst_desc();
    backward_ = Primitive(
        resources,
        dnnl::eltwise_backward::primitive_desc(Device(), desc.get_algorithm(), value, value, value,
                                               desc.get_alpha(), 0.0F, desc, Attributes()),
        {from_input_ ? DNNL_ARG_SRC : DNNL_ARG_DST, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC});
  }

  void Forward(const Pass& /*pass*/) override { forward_({spec_.x, spec_.y}); }

  void Backward(const Pass& /*pass*/) override {
    if (backward_) (*backward_)({from_input_ ? spec_.x : spec_.y, spec_.dy, spec_.dx});
  }

 private:
  OpSpec spec_;
  bool from_input_;
  Primitive forward_;
  std::optional<Primitive> backward_;
};

class KernelThenRelu final : public Kernel {
 public:
  KernelThenRelu(std::unique_ptr<Kernel> kernel, std::unique_ptr<Kernel> relu, ReluLeft left)
      : kernel_(std::move(kernel)), relu_(std::move(relu)), left_(left) {}

  void Forward(const Pass& pass) override {
    kernel_->Forward(pass);
    if (left_ == ReluLeft::kBoth) relu_->Forward(pass);
  }

  void Backward(const Pass& pass) override {
    relu_->Backward(pass);
    kernel_->Backward(pass);
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  std::unique_ptr<Kernel> relu_;
  ReluLeft left_;
};

class Dropout final : public Kernel {
 public:
  Dropout(const op::Dropout& op, const OpSpec& spec)
      : op_(op), spec_(spec), mask_(spec.training ? size() : 0) {}

  void Forward(const Pass& pass) override {
    if (!spec_.training) {
      if (spec_.y != spec_.x) std::copy_n(spec_.x, size(), spec_.y);
      return;
    }
    const Random draws = op_.Draws(pass.step, pass.slice);
    const float scale = 1 / (1 - op_.rate);
    for (size_t i = 0; i < mask_.size(); ++i) {
      // A branch here would be mispredicted as often as it is taken.
      mask_[i] = scale * static_cast<float>(draws.Uniform(i) >= op_.rate);
      spec_.y[i] = spec_.x[i] * mask_[i];
    }
  }

  void Backward(const Pass& /*pass*/) override {
    for (size_t i = 0; i < mask_.size(); ++i) spec_.dx[i] = spec_.dy[i] * mask_[i];
  }

 private:
  int64_t size() const { return spec_.examples * spec_.in.size(); }

  op::Dropout op_;
  OpSpec spec_;
  std::vector<float> mask_;
};

class Add final : public Kernel {
 public:
  explicit Add(const OpSpec& spec) : spec_(spec), size_(spec.examples * spec.in.size()) {}

  void Forward(const Pass& /*pass*/) override { VectorAdd(spec_.x, spec_.x2, size_, spec_.y); }

  void Backward(const Pass& /*pass*/) override {
    for (float* dx : {spec_.dx, spec_.dx2}) {
      if (dx != nullptr && dx != spec_.dy) std::copy_n(spec_.dy, size_, dx);
    }
  }

 private:
  OpSpec spec_;
  int64_t size_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Activation& op, const OpSpec& spec,
                                   PlanContext context) {
  const Desc value = FloatDesc({spec.examples * spec.in.size()}, Tag::a);
  const dnnl::eltwise_forward::primitive_desc desc(Device(), ForwardKind(spec),
                                                   AlgorithmOf(op.kind), value, value, op.slope,
                                                   0.0F, Attributes());
  return std::make_unique<Activation>(spec, desc, context.resources);
}

std::unique_ptr<Kernel> WithRelu(std::unique_ptr<Kernel> kernel, ReluLeft left, const OpSpec& spec,
                                 PlanContext context) {
  if (!spec.then_relu) return kernel;
  const OpSpec in_place{.examples = spec.examples,
                        .training = spec.training,
                        .in = spec.out,
                        .out = spec.out,
                        .x = spec.y,
                        .y = spec.y,
                        .dy = spec.dy,
                        .dx = spec.dy};
  return std::make_unique<KernelThenRelu>(
      std::move(kernel), PlanKernel(op::Activation{op::Activation::Kind::kRelu}, in_place, context),
      left);
}

std::unique_ptr<Kernel> PlanKernel(const op::Dropout& op, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<Dropout>(op, spec);
}

std::unique_ptr<Kernel> PlanKernel(const op::Add& /*op*/, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<Add>(spec);
}

}  // namespace tally::cpu
