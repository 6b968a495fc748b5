// Ops that pool or move an image's values.

#include "cuda/slice/operators.h"

namespace tally::cuda {
namespace {

template <typename Op>
Pooling PoolingOf(const Op& op, const OpSpec& spec, Pass pass) {
  const Format format = Format::For(spec.type, spec.in.channels);
  return {format, static_cast<int>(pass.examples),
          static_cast<int>(spec.in.channels / format.width), op.rows, op.columns};
}

class AvgPool final : public Operator {
 public:
  AvgPool(const op::AvgPool& op, const OpSpec& spec) : Operator(spec), op_(op) {}

  void Forward(Pass pass) override {
    Launch(Average{PoolingOf(op_, spec(), pass), spec().x.get(), spec().y.get()});
  }
  void Backward(Pass pass) override {
    Launch(AverageBackward{PoolingOf(op_, spec(), pass), spec().dy.get(), spec().dx.get()});
  }

 private:
  op::AvgPool op_;
};

class MaxPool final : public Operator {
 public:
  MaxPool(const op::MaxPool& op, const OpSpec& spec)
      : Operator(spec),
        op_(op),
        winners_(resources().ReserveBySlice(spec.options.LargestBatch() * spec.out.size() *
                                            int64_t{sizeof(int32_t)})) {}

  void Forward(Pass pass) override {
    Launch(TakeMax{PoolingOf(op_, spec(), pass), spec().x.get(), spec().y.get(), winners_.get()});
  }
  void Backward(Pass pass) override {
    Launch(TakeMaxBackward{PoolingOf(op_, spec(), pass), winners_.get(), spec().dy.get(),
                           spec().dx.get()});
  }

 private:
  op::MaxPool op_;
  Reserved winners_;
};

// An image is [pixel][channel], and its flat form [channel][pixel].
class Reshape final : public Operator {
 public:
  using Operator::Operator;

  void Forward(Pass pass) override { Move(pass, spec().x, spec().y, spec().out.flat); }
  void Backward(Pass pass) override { Move(pass, spec().dy, spec().dx, spec().in.flat); }

 private:
  void Move(Pass pass, Reserved from, Reserved to, bool flattens) const {
    const Dims& image = spec().in.flat ? spec().out : spec().in;
    const auto channels = static_cast<int>(image.channels);
    const auto pixels = static_cast<int>(image.pixels());
    Launch(Transpose{static_cast<int>(pass.examples * image.size()),
                     flattens ? channels : pixels,
                     flattens ? pixels : channels,
                     {from.get(), spec().type},
                     {to.get(), spec().type}});
  }
};

}  // namespace

OperatorPtr Plan(const op::MaxPool& op, const OpSpec& spec) {
  return std::make_unique<MaxPool>(op, spec);
}

OperatorPtr Plan(const op::AvgPool& op, const OpSpec& spec) {
  return std::make_unique<AvgPool>(op, spec);
}

OperatorPtr Plan(const op::Reshape& /*op*/, const OpSpec& spec) {
  return std::make_unique<Reshape>(spec);
}

}  // namespace tally::cuda
