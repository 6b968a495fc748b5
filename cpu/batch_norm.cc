#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/kernels.h"

namespace tally::cpu {
namespace {

using Flags = dnnl::normalization_flags;
using ForwardDesc = dnnl::batch_normalization_forward::primitive_desc;

// oneDNN's fused ReLU turns a NaN into 0. In training, the statistics still show it.
bool DoesOwnRelu(const OpSpec& spec) {
  return spec.then_relu && spec.trains && spec.in.channels % 8 == 0;
}

Flags FlagsOf(const OpSpec& spec) {
  return Flags::use_scale | Flags::use_shift |
         (spec.trains ? Flags::none : Flags::use_global_stats) |
         (DoesOwnRelu(spec) ? Flags::fuse_norm_relu : Flags::none);
}

class BatchNorm final : public Kernel {
 public:
  BatchNorm(const op::BatchNorm& op, const OpSpec& spec, const ForwardDesc& desc,
            LaneResources& resources)
      : op_(op),
        spec_(spec),
        mean_(AllocateFloats(spec.in.channels)),
        variance_(AllocateFloats(spec.in.channels)),
        signs_(AllocateFloats(
            CeilDiv(static_cast<int64_t>(desc.workspace_desc().get_size()), sizeof(float)))),
        forward_(resources, desc,
                 {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE,
                  DNNL_ARG_DST, DNNL_ARG_WORKSPACE}) {
    if (!spec.trains) return;
    const Desc value = desc.src_desc();
    backward_ = Primitive(
        resources,
        dnnl::batch_normalization_backward::primitive_desc(Device(), dnnl::prop_kind::backward,
                                                           value, value, value, op.eps,
                                                           FlagsOf(spec), desc, Attributes()),
        {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE, DNNL_ARG_DIFF_DST,
         DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT, DNNL_ARG_WORKSPACE});
  }

  void Forward(const Pass& pass) override {
    const float* mean = spec_.trains ? mean_.get() : pass.Weight(op_.running_mean);
    const float* variance = spec_.trains ? variance_.get() : pass.Weight(op_.running_var);
    forward_({spec_.x, pass.Weight(op_.weight), pass.Weight(op_.bias), mean, variance, spec_.y,
              signs_.get()});
    if (spec_.trains) ReportStatistics(pass);
  }

  void Backward(const Pass& pass) override {
    if (!backward_) return BackwardFrozen(pass);
    // oneDNN always writes dx; if it is not wanted, it lands on dy.
    float* dx = spec_.dx != nullptr ? spec_.dx : spec_.dy;
    (*backward_)({spec_.x, pass.Weight(op_.weight), mean_.get(), variance_.get(), spec_.dy, dx,
                  pass.Gradient(op_.weight), pass.Gradient(op_.bias), signs_.get()});
  }

 private:
  void BackwardFrozen(const Pass& pass) const {
    const int64_t channels = spec_.in.channels;
    const float* weight = pass.Weight(op_.weight);
    const float* variance = pass.Weight(op_.running_var);
    float* slope = variance_.get();  // A frozen layer measures none.
    for (int64_t c = 0; c < channels; ++c) slope[c] = weight[c] / std::sqrt(variance[c] + op_.eps);
    for (int64_t at = 0; at < spec_.examples * spec_.in.size(); at += channels) {
      for (int64_t c = 0; c < channels; ++c) spec_.dx[at + c] = spec_.dy[at + c] * slope[c];
    }
  }

  void ReportStatistics(const Pass& pass) const {
    const auto fill = [&](int tensor, float value) {
      std::fill_n(pass.Gradient(tensor), pass.layout.RangeOf(tensor).size(), value);
    };
    const int64_t values = spec_.examples * spec_.in.pixels();
    if (values == 1) {
      for (const int tensor : {op_.running_mean, op_.running_var, op_.batches}) {
        fill(tensor, -0.0F);
        pass.totals->absent[tensor] = spec_.examples;
      }
      return;
    }
    const auto examples = static_cast<float>(spec_.examples);
    const float unbias = static_cast<float>(values) / static_cast<float>(values - 1);
    float* mean = pass.Gradient(op_.running_mean);
    float* variance = pass.Gradient(op_.running_var);
    for (int64_t c = 0; c < spec_.in.channels; ++c) {
      mean[c] = examples * mean_[c];
      variance[c] = examples * (unbias * variance_[c]);
    }
    fill(op_.batches, 0);
  }

  op::BatchNorm op_;
  OpSpec spec_;
  Floats mean_;
  Floats variance_;
  Floats signs_;  // Of the outputs, if it does its own ReLU.
  Primitive forward_;
  std::optional<Primitive> backward_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::BatchNorm& op, const OpSpec& spec,
                                   PlanContext context) {
  const Desc value = ValueDesc(spec.examples, spec.in);

  const auto kind = spec.trains ? ForwardKind(spec) : dnnl::prop_kind::forward_inference;
  const ForwardDesc desc(Device(), kind, value, value, op.eps, FlagsOf(spec), Attributes());
  auto kernel = std::make_unique<BatchNorm>(op, spec, desc, context.resources);
  if (DoesOwnRelu(spec)) return kernel;
  return WithRelu(std::move(kernel), ReluLeft::kBoth, spec, context);
}

}  // namespace tally::cpu
