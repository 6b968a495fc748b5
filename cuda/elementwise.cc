// Activations, dropout and addition.

#include <type_traits>

#include "cuda/operators.h"

namespace tally::cuda {
namespace {

template <typename Function>
class Activation final : public Operator {
 public:
  explicit Activation(const Site& site, Function function = {})
      : Operator(site), function_(function) {}

  void Forward(const Pass& pass) override {
    Launch(pass.SizeOf(site().in), Activate<Function>{site().x, site().y, function_});
  }

  void Backward(const Pass& pass) override {
    const float* kept = std::is_same_v<Function, Gelu> ? site().x : site().y;
    Launch(pass.SizeOf(site().in),
           ActivateBackward<Function>{kept, site().dy, site().dx, function_});
  }

 private:
  Function function_;
};

class Add final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& pass) override {
    Launch(pass.SizeOf(site().in), Sum{site().x, site().x2, site().y});
  }

  void Backward(const Pass& pass) override {
    for (float* dx : {site().dx, site().dx2}) {
      if (dx == nullptr || dx == site().dy) continue;
      lane().stream().Copy(site().dy, dx, pass.SizeOf(site().in));
    }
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
      return std::make_unique<Activation<Relu>>(site, Relu{op.slope});
    case op::Activation::Kind::kGelu:
      return std::make_unique<Activation<Gelu>>(site);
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

OperatorPtr Plan(const op::Add& /*op*/, const Site& site, const CompileOptions& /*options*/) {
  return std::make_unique<Add>(site);
}

}  // namespace tally::cuda
