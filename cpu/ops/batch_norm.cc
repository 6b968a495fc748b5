#include <algorithm>
#include <cmath>

#include "cpu/channel_sums.h"
#include "cpu/ops/families.h"
#include "model/ops/op.h"

namespace tally::cpu {
namespace {

class BatchNorm final : public Kernel {
 public:
  explicit BatchNorm(const OpSpec& spec)
      : eps_(spec.node->Float("eps")),
        spec_(spec),
        rows_(spec.OutputRows()),
        mean_(AllocateFloats(rows_.channels)),
        inverse_deviation_(AllocateFloats(rows_.channels)),
        scale_(AllocateFloats(rows_.channels)),
        by_x_(AllocateFloats(rows_.channels)),
        constant_(AllocateFloats(rows_.channels)) {}

  void Forward(const Pass& pass) override {
    const float* weight = pass.Weight(Tensor("weight"));
    const auto normalize = [&](int64_t c, Moments moments) {
      const double inverse = 1 / std::sqrt(moments.variance + eps_);
      mean_[c] = static_cast<float>(moments.mean);
      inverse_deviation_[c] = static_cast<float>(inverse);
      scale_[c] = static_cast<float>(inverse * weight[c]);
    };
    if (spec_.trains) {
      Measure(pass, normalize);
    } else {
      const float* mean = pass.Weight(Tensor("running_mean"));
      const float* variance = pass.Weight(Tensor("running_var"));
      for (int64_t c = 0; c < rows_.channels; ++c) normalize(c, {mean[c], variance[c]});
    }
    ForEachPart(rows_, [&, affine = AffineOf(pass)](Rows part) {
      ApplyAffine(part, spec_.x, affine, spec_.x2, spec_.then_relu, spec_.y);
    });
  }

  void Backward(const Pass& pass) override {
    OutputGradient gradient{spec_.dy, spec_.x, AffineOf(pass)};
    float* copy = spec_.dx2;
    if (spec_.then_relu && spec_.x2 == nullptr) {
      gradient.rectifies_affine = true;
    } else if (spec_.then_relu) {
      gradient.y = spec_.y;
    }
    if (spec_.trains || copy != nullptr) SumOver(gradient, copy, pass);
    if (spec_.dx == nullptr) return;
    if (copy != nullptr) gradient = {copy, spec_.x, gradient.affine};
    ForEachPart(rows_, [&](Rows part) {
      DifferentiateAffine(part, gradient, spec_.trains ? by_x_.get() : nullptr, constant_.get(),
                          spec_.dx);
    });
  }

 private:
  int Tensor(std::string_view role) const { return spec_.node->Tensor(role).value(); }

  Affine AffineOf(const Pass& pass) const {
    return {mean_.get(), scale_.get(), pass.Weight(Tensor("bias"))};
  }

  // It also reports the moments, in the place of the running ones' gradients.
  void Measure(const Pass& pass, absl::FunctionRef<void(int64_t, Moments)> take) const {
    float* mean = pass.Gradient(Tensor("running_mean"));
    float* variance = pass.Gradient(Tensor("running_var"));
    const auto examples = static_cast<double>(spec_.examples);
    const auto values = static_cast<double>(rows_.count);
    const double unbias = values / std::max(values - 1, 1.0);
    MeasureChannels(rows_, spec_.x, [&](int64_t c, Moments moments) {
      take(c, moments);
      mean[c] = static_cast<float>(examples * moments.mean);
      variance[c] = static_cast<float>(examples * unbias * moments.variance);
    });
    const auto fill = [&](int tensor, float value) {
      std::fill_n(pass.Gradient(tensor), pass.layout.RangeOf(tensor).size(), value);
    };
    fill(Tensor("num_batches_tracked"), 0);
    for (const int tensor : spec_.node->op->absent(*spec_.node, spec_.examples))
      fill(tensor, -0.0F);
  }

  void SumOver(const OutputGradient& gradient, float* copy, const Pass& pass) const {
    float* to_weight = pass.Gradient(Tensor("weight"));
    float* to_bias = pass.Gradient(Tensor("bias"));
    const double share = 1 / static_cast<double>(rows_.count);
    SumChannels(rows_, gradient, copy, [&](int64_t c, GradientSums sums) {
      if (!spec_.trains) return;
      const double inverse = inverse_deviation_[c];
      to_weight[c] = static_cast<float>(sums.of_products * inverse);
      to_bias[c] = static_cast<float>(sums.of_gradient);
      by_x_[c] = static_cast<float>(-sums.of_products * share * inverse * inverse * scale_[c]);
      constant_[c] = static_cast<float>(-sums.of_gradient * share * scale_[c]);
    });
  }

  float eps_;
  OpSpec spec_;
  Rows rows_;
  Floats mean_;
  Floats inverse_deviation_;
  Floats scale_;
  // See DifferentiateAffine.
  Floats by_x_;
  Floats constant_;
};

}  // namespace

KernelTable BatchNormKernels() { return {{"batch_norm", {Make<BatchNorm>}}}; }

}  // namespace tally::cpu
