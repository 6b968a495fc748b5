#include <algorithm>

#include "cpu/kernels.h"

namespace tally::cpu {
namespace {

using Flags = dnnl::normalization_flags;
using ForwardDesc = dnnl::batch_normalization_forward::primitive_desc;

Flags Affine() { return Flags::use_scale | Flags::use_shift; }

class BatchNorm final : public Kernel {
 public:
  BatchNorm(const op::BatchNorm& op, const Site& site, const ForwardDesc& desc, Lane& lane)
      : op_(op),
        site_(site),
        mean_(AllocateFloats(site.in.channels)),
        variance_(AllocateFloats(site.in.channels)),
        forward_(lane, desc,
                 {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE,
                  DNNL_ARG_DST}) {
    if (site.dy == nullptr) return;
    const Desc value = desc.src_desc();
    backward_ =
        Primitive(lane,
                  dnnl::batch_normalization_backward::primitive_desc(
                      Device(), dnnl::prop_kind::backward, value, value, value, op.eps, Affine(),
                      desc, Attributes()),
                  {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE,
                   DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT});
  }

  void Forward(const Pass& pass) override {
    const float* mean = site_.training ? mean_.get() : pass.Weight(op_.running_mean);
    const float* variance = site_.training ? variance_.get() : pass.Weight(op_.running_var);
    forward_({site_.x, pass.Weight(op_.weight), pass.Weight(op_.bias), mean, variance, site_.y});
    if (site_.training) ReportStatistics(pass);
  }

  void Backward(const Pass& pass) override {
    // oneDNN always writes dx; if it is not wanted, it lands on dy.
    float* dx = site_.dx != nullptr ? site_.dx : site_.dy;
    if (backward_) {
      (*backward_)({site_.x, pass.Weight(op_.weight), mean_.get(), variance_.get(), site_.dy, dx,
                    pass.Gradient(op_.weight), pass.Gradient(op_.bias)});
    }
  }

 private:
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
  Primitive forward_;
  std::optional<Primitive> backward_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::BatchNorm& op, const Site& site, Workshop shop) {
  const Desc value = ValueDesc(site.examples, site.in);
  const Flags flags = site.training ? Affine() : Affine() | Flags::use_global_stats;
  const ForwardDesc desc(Device(), ForwardKind(site), value, value, op.eps, flags, Attributes());
  return std::make_unique<BatchNorm>(op, site, desc, shop.lane);
}

}  // namespace tally::cpu
