// Chooses the method of a convolution or a linear layer, and does what all have in common.

#include <memory>
#include <optional>
#include <utility>

#include "cpu/channel_sums.h"
#include "cpu/conv/methods.h"
#include "cpu/vectors/functions.h"

namespace tally::cpu {
namespace {

// Takes dy back through the ReLU, in place, and sums it for the bias.
class WithBiasAndRelu final : public Kernel {
 public:
  WithBiasAndRelu(std::unique_ptr<Kernel> method, std::optional<int> bias, const OpSpec& spec)
      : method_(std::move(method)), bias_(spec.trains ? bias : std::nullopt), spec_(spec) {}

  void Forward(const Pass& pass) override { method_->Forward(pass); }

  void Backward(const Pass& pass) override {
    if (float* to_bias = pass.Gradient(bias_)) {
      SumChannels(spec_.OutputRows(), {.dy = spec_.dy, .y = spec_.then_relu ? spec_.y : nullptr},
                  spec_.then_relu ? spec_.dy : nullptr, [&](int64_t c, GradientSums sums) {
                    to_bias[c] = static_cast<float>(sums.of_gradient);
                  });
    } else if (spec_.then_relu) {
      ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
        DifferentiateFunction({op::Activation::Kind::kRelu}, spec_.y + at, spec_.dy + at, size,
                              spec_.dy + at);
      });
    }
    method_->Backward(pass);
  }

 private:
  std::unique_ptr<Kernel> method_;
  std::optional<int> bias_;  // If it is trained.
  OpSpec spec_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::Conv& op, const OpSpec& spec, PlanContext context) {
  const auto plan = TakesWinograd(op, spec, context.options) ? PlanWinograd
                    : IsDepthwise(op, spec)                  ? PlanDepthwise
                                                             : PlanDirect;
  return std::make_unique<WithBiasAndRelu>(plan(op, spec, context), op.bias, spec);
}

std::unique_ptr<Kernel> PlanKernel(const op::Linear& op, const OpSpec& spec, PlanContext context) {
  return PlanKernel(op::Conv{{{1, 1}, {1, 1}, {0, 0}}, op.weight, op.bias}, spec, context);
}

}  // namespace tally::cpu
