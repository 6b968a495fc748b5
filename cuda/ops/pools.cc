#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

Pooling PoolingOf(const OpSpec& spec) {
  const Format format = Format::For(spec.type, spec.in.channels);
  const auto [rows, columns] = PoolAxes::Of(*spec.node);
  return {format, static_cast<int>(spec.examples),
          static_cast<int>(spec.in.channels / format.width), rows, columns};
}

class AvgPool final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(Average{PoolingOf(spec()), spec().x.get(), spec().y.get()});
  }
  void Backward(const Pass& /*pass*/) override {
    Launch(AverageBackward{PoolingOf(spec()), spec().dy.get(), spec().dx.get()});
  }
};

class MaxPool final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(TakeMax{PoolingOf(spec()), spec().x.get(), spec().y.get(), spec().outputs[1].get()});
  }
  void Backward(const Pass& /*pass*/) override {
    Launch(TakeMaxBackward{PoolingOf(spec()), spec().outputs[1].get(), spec().dy.get(),
                           spec().dx.get()});
  }
};

}  // namespace

OperatorTable PoolOperators() {
  return {{"max_pool", {Make<MaxPool>}}, {"avg_pool", {Make<AvgPool>}}};
}

}  // namespace tally::cuda
