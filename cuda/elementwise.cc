// Activations and dropout.

#include "cuda/operators.h"

namespace tally::cuda {
namespace {

template <typename Function>
class Activation final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& pass) override {
    Launch(pass.SizeOf(site().in), Activate<Function>{site().x, site().y});
  }
  void Backward(const Pass& pass) override {
    Launch(pass.SizeOf(site().in), ActivateBackward<Function>{site().y, site().dy, site().dx});
  }
};

class Dropout final : public Operator {
 public:
  Dropout(const op::Dropout& op, const Site& site) : Operator(site), op_(op) {}

  void Forward(const Pass& pass) override {
    if (pass.training()) {
      Mask(pass, site().x, site().y);
    } else if (site().y != site().x) {
      lane().stream().Copy(site().x, site().y, pass.SizeOf(site().in));
    }
  }
  void Backward(const Pass& pass) override { Mask(pass, site().dy, site().dx); }

 private:
  void Mask(const Pass& pass, const float* from, float* to) const {
    Launch(pass.SizeOf(site().in),
           Drop{site().in, op_.Draws(pass.step, pass.slice), op_.rate, from, to});
  }

  op::Dropout op_;
};

}  // namespace

OperatorPtr Plan(const op::Activation& op, const Site& site, const CompileOptions& /*options*/) {
  switch (op.kind) {
    case op::Activation::Kind::kRelu:
      return std::make_unique<Activation<Relu>>(site);
    case op::Activation::Kind::kTanh:
      return std::make_unique<Activation<Tanh>>(site);
    case op::Activation::Kind::kSigmoid:
      return std::make_unique<Activation<Sigmoid>>(site);
  }
  return nullptr;
}

OperatorPtr Plan(const op::Dropout& op, const Site& site, const CompileOptions& /*options*/) {
  return std::make_unique<Dropout>(op, site);
}

}  // namespace tally::cuda
