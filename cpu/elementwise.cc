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
  Activation(const Site& site, const dnnl::eltwise_forward::primitive_desc& desc, Lane& lane)
      : site_(site),
        from_input_(desc.get_algorithm() == dnnl::algorithm::eltwise_gelu_erf),
        forward_(lane, desc, {DNNL_ARG_SRC, DNNL_ARG_DST}) {
    if (site.dx == nullptr) return;
    const Desc value = desc.dst_desc();
    backward_ = Primitive(
        lane,
        dnnl::eltwise_backward::primitive_desc(Device(), desc.get_algorithm(), value, value, value,
                                               desc.get_alpha(), 0.0F, desc, Attributes()),
        {from_input_ ? DNNL_ARG_SRC : DNNL_ARG_DST, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC});
  }

  void Forward(const Pass& /*pass*/) override { forward_({site_.x, site_.y}); }

  void Backward(const Pass& /*pass*/) override {
    if (backward_) (*backward_)({from_input_ ? site_.x : site_.y, site_.dy, site_.dx});
  }

 private:
  Site site_;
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
  Dropout(const op::Dropout& op, const Site& site)
      : op_(op), site_(site), mask_(site.training ? size() : 0) {}

  void Forward(const Pass& pass) override {
    if (!site_.training) {
      if (site_.y != site_.x) std::copy_n(site_.x, size(), site_.y);
      return;
    }
    const Random draws = op_.Draws(pass.step, pass.slice);
    const float scale = 1 / (1 - op_.rate);
    for (size_t i = 0; i < mask_.size(); ++i) {
      // A branch here would be mispredicted as often as it is taken.
      mask_[i] = scale * static_cast<float>(draws.Uniform(i) >= op_.rate);
      site_.y[i] = site_.x[i] * mask_[i];
    }
  }

  void Backward(const Pass& /*pass*/) override {
    for (size_t i = 0; i < mask_.size(); ++i) site_.dx[i] = site_.dy[i] * mask_[i];
  }

 private:
  int64_t size() const { return site_.examples * site_.in.size(); }

  op::Dropout op_;
  Site site_;
  std::vector<float> mask_;
};

class Add final : public Kernel {
 public:
  explicit Add(const Site& site) : site_(site), size_(site.examples * site.in.size()) {}

  void Forward(const Pass& /*pass*/) override { VectorAdd(site_.x, site_.x2, size_, site_.y); }

  void Backward(const Pass& /*pass*/) override {
    for (float* dx : {site_.dx, site_.dx2}) {
      if (dx != nullptr && dx != site_.dy) std::copy_n(site_.dy, size_, dx);
    }
  }

 private:
  Site site_;
  int64_t size_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Activation& op, const Site& site, Workshop shop) {
  const Desc value = FloatDesc({site.examples * site.in.size()}, Tag::a);
  const dnnl::eltwise_forward::primitive_desc desc(Device(), ForwardKind(site),
                                                   AlgorithmOf(op.kind), value, value, op.slope,
                                                   0.0F, Attributes());
  return std::make_unique<Activation>(site, desc, shop.lane);
}

std::unique_ptr<Kernel> WithRelu(std::unique_ptr<Kernel> kernel, ReluLeft left, const Site& site,
                                 Workshop shop) {
  if (!site.then_relu) return kernel;
  const Site in_place{.examples = site.examples,
                      .training = site.training,
                      .in = site.out,
                      .out = site.out,
                      .x = site.y,
                      .y = site.y,
                      .dy = site.dy,
                      .dx = site.dy};
  return std::make_unique<KernelThenRelu>(
      std::move(kernel), PlanKernel(op::Activation{op::Activation::Kind::kRelu}, in_place, shop),
      left);
}

std::unique_ptr<Kernel> PlanKernel(const op::Dropout& op, const Site& site, Workshop /*shop*/) {
  return std::make_unique<Dropout>(op, site);
}

std::unique_ptr<Kernel> PlanKernel(const op::Add& /*op*/, const Site& site, Workshop /*shop*/) {
  return std::make_unique<Add>(site);
}

}  // namespace tally::cpu
