// Convolutions and linear layers: the choice of a method, and what all methods have in common.

#include <memory>
#include <optional>
#include <utility>

#include "cpu/channel_sums.h"
#include "cpu/conv/direct_products.h"
#include "cpu/conv/methods.h"
#include "cpu/ops/families.h"
#include "cpu/vectors/functions.h"

namespace tally::cpu {
namespace {

// What is kept for a fused function's gradient: the node's output; or, for a function that needs
// its input, the derivative, which forward leaves in that one's place.
float* KeptForFunction(const OpSpec& spec) { return static_cast<float*>(spec.outputs.back()); }

class Direct final : public Kernel {
 public:
  Direct(const Convolution& op, const OpSpec& spec, PlanContext context)
      : spec_(spec),
        bias_(op.bias),
        function_(spec.then_relu ? std::nullopt : spec.node->then_applies()),
        products_(
            op, spec, spec.node->Flag("transposed"),
            spec.node->shares_tensors ? FilterGradient::Mode::kWrite : FilterGradient::Mode::kFold,
            context) {}

  void Forward(const Pass& pass) override {
    auto* addend = const_cast<float*>(spec_.x2);
    const Product ending{.bias = pass.Weight(bias_),
                         .addends = {&addend, addend == nullptr ? 0U : 1U},
                         .rectifies = spec_.then_relu};
    float* sums = KeptForFunction(spec_);
    products_.Forward(pass, spec_.x, ending, sums, [&](Range rows, Range columns) {
      for (int64_t row = rows.lo; function_ && row < rows.hi; ++row) {
        const int64_t at = row * spec_.out.channels + columns.lo;
        if (function_->needs_input() && spec_.dy != nullptr) {
          ApplyAndKeepDerivative(*function_, sums + at, columns.size(), spec_.y + at);
        } else {
          ApplyFunction(*function_, sums + at, columns.size(), spec_.y + at);
        }
      }
    });
  }

  void Backward(const Pass& pass) override {
    products_.Backward(pass, spec_.x, spec_.dy, spec_.dx);
    CopyArray(spec_.dy, spec_.OutputSize(), spec_.dx2);
  }

 private:
  OpSpec spec_;
  std::optional<int> bias_;
  std::optional<Activation> function_;  // Other than a ReLU.
  DirectProducts products_;
};

// Takes dy back through the fused function, in place, and sums it for the bias.
class WithBiasAndFunction final : public Kernel {
 public:
  WithBiasAndFunction(std::unique_ptr<Kernel> method, std::optional<int> bias, const OpSpec& spec)
      : method_(std::move(method)),
        bias_(spec.trains ? bias : std::nullopt),
        function_(spec.node->then_applies()),
        spec_(spec) {}

  void Forward(const Pass& pass) override { method_->Forward(pass); }

  void Backward(const Pass& pass) override {
    // The pass that sums can do a ReLU too.
    if (function_ && !(bias_ && spec_.then_relu)) {
      ForEachPiece(spec_.OutputSize(), [&](int64_t at, int64_t size) {
        const float* kept = KeptForFunction(spec_) + at;
        float* dy = spec_.dy + at;
        function_->needs_input() ? MultiplyEach(dy, kept, size, dy)
                                 : DifferentiateFunction(*function_, kept, dy, size, dy);
      });
    }
    if (float* to_bias = pass.Gradient(bias_)) {
      SumChannels(spec_.OutputRows(), {.dy = spec_.dy, .y = spec_.then_relu ? spec_.y : nullptr},
                  spec_.then_relu ? spec_.dy : nullptr, [&](int64_t c, GradientSums sums) {
                    to_bias[c] = static_cast<float>(sums.of_gradient);
                  });
    }
    method_->Backward(pass);
  }

 private:
  std::unique_ptr<Kernel> method_;
  std::optional<int> bias_;  // If it is trained.
  std::optional<Activation> function_;
  OpSpec spec_;
};

std::unique_ptr<Kernel> PlanMethod(const Convolution& op, const OpSpec& spec, PlanContext context) {
  if (TakesWinograd(op, spec, context.options)) return PlanWinograd(op, spec, context);
  if (IsDepthwise(op, spec)) return PlanDepthwise(op, spec, context);
  return std::make_unique<Direct>(op, spec, context);
}

std::unique_ptr<Kernel> PlanProduct(const OpSpec& spec, PlanContext context) {
  const Convolution op = Convolution::Of(*spec.node);
  return std::make_unique<WithBiasAndFunction>(PlanMethod(op, spec, context), op.bias, spec);
}

}  // namespace

KernelTable ProductKernels() {
  return {{"conv", {.plan = PlanProduct, .adds_to_dx = true}},
          {"linear", {.plan = PlanProduct, .adds_to_dx = true}}};
}

}  // namespace tally::cpu
