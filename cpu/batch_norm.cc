#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/kernels.h"

namespace tally::cpu {
namespace {

using Flags = dnnl::normalization_flags;
using ForwardDesc = dnnl::batch_normalization_forward::primitive_desc;

// oneDNN's fused ReLU turns a NaN into 0. In training, the statistics still show it.
bool DoesOwnRelu(const Site& site) {
  return site.then_relu && site.trains && site.in.channels % 8 == 0;
}

Flags FlagsOf(const Site& site) {
  return Flags::use_scale | Flags::use_shift |
         (site.trains ? Flags::none : Flags::use_global_stats) |
         (DoesOwnRelu(site) ? Flags::fuse_norm_relu : Flags::none);
}

class BatchNorm final : public Kernel {
 public:
  BatchNorm(const op::BatchNorm& op, const Site& site, const ForwardDesc& desc, Lane& lane)
      : op_(op),
        site_(site),
        mean_(AllocateFloats(site.in.channels)),
        variance_(AllocateFloats(site.in.channels)),
        signs_(AllocateFloats(
            CeilDiv(static_cast<int64_t>(desc.workspace_desc().get_size()), sizeof(float)))),
        forward_(lane, desc,
                 {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE,
                  DNNL_ARG_DST, DNNL_ARG_WORKSPACE}) {
    if (!site.trains) return;
    const Desc value = desc.src_desc();
    backward_ = Primitive(
        lane,
        dnnl::batch_normalization_backward::primitive_desc(Device(), dnnl::prop_kind::backward,
                                                           value, value, value, op.eps,
                                                           FlagsOf(site), desc, Attributes()),
        {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE, DNNL_ARG_DIFF_DST,
         DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT, DNNL_ARG_WORKSPACE});
  }

  void Forward(const Pass& pass) override {
    const float* mean = site_.trains ? mean_.get() : pass.Weight(op_.running_mean);
    const float* variance = site_.trains ? variance_.get() : pass.Weight(op_.running_var);
    forward_({site_.x, pass.Weight(op_.weight), pass.Weight(op_.bias), mean, variance, site_.y,
              signs_.get()});
    if (site_.trains) ReportStatistics(pass);
  }

  void Backward(const Pass& pass) override {
    if (!backward_) return BackwardHeld(pass);
    // oneDNN always writes dx; if it is not wanted, it lands on dy.
    float* dx = site_.dx != nullptr ? site_.dx : site_.dy;
    (*backward_)({site_.x, pass.Weight(op_.weight), mean_.get(), variance_.get(), site_.dy, dx,
                  pass.Gradient(op_.weight), pass.Gradient(op_.bias), signs_.get()});
  }

 private:
  void BackwardHeld(const Pass& pass) const {
    const int64_t channels = site_.in.channels;
    const float* weight = pass.Weight(op_.weight);
    const float* variance = pass.Weight(op_.running_var);
    float* slope = variance_.get();  // A held layer measures none.
    for (int64_t c = 0; c < channels; ++c) slope[c] = weight[c] / std::sqrt(variance[c] + op_.eps);
    for (int64_t at = 0; at < site_.examples * site_.in.size(); at += channels) {
      for (int64_t c = 0; c < channels; ++c) site_.dx[at + c] = site_.dy[at + c] * slope[c];
    }
  }

  void ReportStatistics(const Pass& pass) const {
    const auto fill = [&](int tensor, float value) {
      std::fill_n(pass.Gradient(tensor), pass.layout.RangeOf(tensor).size(), value);
    };
    const int64_t values = site_.examples * site_.in.pixels();
    if (values == 1) {
      for (const int tensor : {op_.running_mean, op_.running_var, op_.batches}) {
        fill(tensor, -0.0F);
        pass.totals->absent[tensor] = site_.examples;
      }
      return;
    }
    const auto examples = static_cast<float>(site_.examples);
    const float unbias = static_cast<float>(values) / static_cast<float>(values - 1);
    float* mean = pass.Gradient(op_.running_mean);
    float* variance = pass.Gradient(op_.running_var);
    for (int64_t c = 0; c < site_.in.channels; ++c) {
      mean[c] = examples * mean_[c];
      variance[c] = examples * (unbias * variance_[c]);
    }
    fill(op_.batches, 0);
  }

  op::BatchNorm op_;
  Site site_;
  Floats mean_;
  Floats variance_;
  Floats signs_;  // Of the outputs, if it does its own ReLU.
  Primitive forward_;
  std::optional<Primitive> backward_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::BatchNorm& op, const Site& site, Workshop shop) {
  const Desc value = ValueDesc(site.examples, site.in);

  const auto kind = site.trains ? ForwardKind(site) : dnnl::prop_kind::forward_inference;
  const ForwardDesc desc(Device(), kind, value, value, op.eps, FlagsOf(site), Attributes());
  auto kernel = std::make_unique<BatchNorm>(op, site, desc, shop.lane);
  if (DoesOwnRelu(site)) return kernel;
  return WithRelu(std::move(kernel), ReluLeft::kBoth, site, shop);
}

}  // namespace tally::cpu
