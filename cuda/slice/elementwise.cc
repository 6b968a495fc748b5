// The input, activations, dropout and addition.

#include <cstddef>
#include <memory>
#include <type_traits>

#include "cuda/slice/operators.h"

namespace tally::cuda {
namespace {

// Unless they are one array.
void CopyValue(const OpSpec& spec, Pass pass, Reserved from, Reserved to) {
  if (!to || to.get() == from.get()) return;
  spec.resources.stream().Copy(from.get<std::byte>(), to.get<std::byte>(),
                               pass.examples * spec.out.size() * BytesOf(spec.type));
}

class Input final : public Operator {
 public:
  using Operator::Operator;

  void Forward(Pass pass) override {
    Launch(ReadInputs{OutputExtent(pass), spec().x.get<SliceArguments>(), spec().y.get()});
  }
  void Backward(Pass /*pass*/) override {}
};

template <typename Function>
class Activation final : public Operator {
 public:
  explicit Activation(const OpSpec& spec, Function function = {})
      : Operator(spec), function_(function) {}

  void Forward(Pass pass) override {
    Launch(Activate<Function>{OutputExtent(pass), spec().x.get(), spec().y.get(), function_});
  }

  void Backward(Pass pass) override {
    const Reserved kept = std::is_same_v<Function, Gelu> ? spec().x : spec().y;
    Launch(ActivateBackward<Function>{OutputExtent(pass), kept.get(), spec().dy.get(),
                                      spec().dx.get(), function_});
  }

 private:
  Function function_;
};

class Add final : public Operator {
 public:
  using Operator::Operator;

  void Forward(Pass pass) override {
    Launch(Sum{OutputExtent(pass), spec().x.get(), spec().x2.get(), spec().y.get()});
  }

  void Backward(Pass pass) override {
    for (const Reserved dx : {spec().dx, spec().dx2}) CopyValue(spec(), pass, spec().dy, dx);
  }
};

class Dropout final : public Operator {
 public:
  Dropout(const op::Dropout& op, const OpSpec& spec)
      : Operator(spec), op_(op), draws_(resources().gpu(), 1) {}

  void Prepare(const SliceTask& task, Totals& /*totals*/) override {
    std::construct_at(draws_.host.get(), op_.Draws(task.step, task.slice));
  }

  void Forward(Pass pass) override {
    if (!pass.training) return CopyValue(spec(), pass, spec().x, spec().y);
    draws_.Upload(resources().stream(), 1);
    Mask(pass, spec().x, spec().y);
  }
  void Backward(Pass pass) override { Mask(pass, spec().dy, spec().dx); }

 private:
  void Mask(Pass pass, Reserved from, Reserved to) const {
    Launch(Drop{OutputExtent(pass), draws_.device.get(), op_.rate, from.get(), to.get()});
  }

  op::Dropout op_;
  Mirrored<Random> draws_;
};

}  // namespace

OperatorPtr Plan(const op::Input& /*op*/, const OpSpec& spec) {
  return std::make_unique<Input>(spec);
}

OperatorPtr Plan(const op::Activation& op, const OpSpec& spec) {
  switch (op.kind) {
    case op::Activation::Kind::kRelu:
      return std::make_unique<Activation<Relu>>(spec, Relu{op.slope});
    case op::Activation::Kind::kGelu:
      return std::make_unique<Activation<Gelu>>(spec);
    case op::Activation::Kind::kTanh:
      return std::make_unique<Activation<Tanh>>(spec);
    case op::Activation::Kind::kSigmoid:
      return std::make_unique<Activation<Sigmoid>>(spec);
  }
  return nullptr;
}

OperatorPtr Plan(const op::Dropout& op, const OpSpec& spec) {
  return std::make_unique<Dropout>(op, spec);
}

OperatorPtr Plan(const op::Add& /*op*/, const OpSpec& spec) { return std::make_unique<Add>(spec); }

}  // namespace tally::cuda
