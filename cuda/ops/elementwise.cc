#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

// Calls `use` with the device's form of a function.
template <typename Use>
Kernel WithFunction(Activation function, const Use& use) {
  switch (function.kind) {
    case Activation::Kind::kRelu:
      return use(Relu{function.slope});
    case Activation::Kind::kTanh:
      return use(Tanh());
    case Activation::Kind::kSigmoid:
      return use(Sigmoid());
    case Activation::Kind::kGelu:
      return use(Gelu());
    case Activation::Kind::kGeluTanh:
      return use(Gated::GeluByTanh());
    case Activation::Kind::kSilu:
      break;
  }
  return use(Gated::Silu());
}

class Apply final : public Operator {
 public:
  explicit Apply(const OpSpec& spec) : Operator(spec), function_(ActivationOf(*spec.node)) {}

  void Forward(const Pass& /*pass*/) override {
    Launch(ActivationKernel(function_, OutputExtent(), spec().x.get(), spec().y.get()));
  }

  void Backward(const Pass& /*pass*/) override {
    const Reserved kept = function_.needs_input() ? spec().x : spec().y;
    Launch(ActivationBackwardKernel(function_, OutputExtent(), kept.get(), spec().dy.get(),
                                    spec().dx.get()));
  }

 private:
  Activation function_;
};

class Add final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(Sum{OutputExtent(), spec().x.get(), spec().x2.get(), spec().y.get()});
  }
  void Backward(const Pass& /*pass*/) override {
    for (const Reserved dx : spec().input_gradients) CopyValue(spec().dy, dx);
  }
};

class Times final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override { Run(spec().x, spec().x2, spec().y); }
  void Backward(const Pass& /*pass*/) override {
    Run(spec().dy, spec().x, spec().dx2);
    Run(spec().dy, spec().x2, spec().dx);
  }

 private:
  void Run(Reserved left, Reserved right, Reserved to) const {
    if (to) Launch(MultiplyEach{OutputExtent(), left.get(), right.get(), to.get()});
  }
};

class Drops final : public Operator {
 public:
  explicit Drops(const OpSpec& spec) : Operator(spec), dropout_(DropoutOf(*spec.node)) {}

  void Forward(const Pass& pass) override {
    pass.training ? Run(arguments(), spec().x, spec().y) : CopyValue(spec().x, spec().y);
  }
  void Backward(const Pass& /*pass*/) override { Run(nullptr, spec().dy, spec().dx); }

 private:
  void Run(const SliceArguments* slice, Reserved from, Reserved to) const {
    Launch(
        Drop{OutputExtent(), dropout_, slice, spec().outputs[1].get<bool>(), from.get(), to.get()});
  }

  Dropout dropout_;
};

}  // namespace

Kernel ActivationKernel(Activation function, Extent extent, const void* x, void* y) {
  return WithFunction(function,
                      [&]<typename Own>(Own own) { return Activate<Own>{extent, x, y, own}; });
}

Kernel ActivationBackwardKernel(Activation function, Extent extent, const void* kept,
                                const void* dy, void* dx) {
  return WithFunction(function, [&]<typename Own>(Own own) {
    return ActivateBackward<Own>{extent, kept, dy, dx, own};
  });
}

OperatorTable ElementwiseOperators() {
  return {{"activation", {Make<Apply>}},
          {"add", {Make<Add>}},
          {"dropout", {Make<Drops>}},
          {"multiply", {Make<Times>}}};
}

}  // namespace tally::cuda
