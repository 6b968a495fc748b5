// Ops that take each row of the last dimension by itself.

#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

EachRow RowsOf(const OpSpec& spec) {
  return {static_cast<int>(spec.examples * spec.in.pixels()), static_cast<int>(spec.in.channels)};
}

class LayerNorm final : public Operator {
 public:
  explicit LayerNorm(const OpSpec& spec)
      : Operator(spec),
        rows_(RowsOf(spec)),
        columns_(Columns::Of(spec.type, 1, rows_.rows, rows_.width)),
        moments_(resources().ReserveBySlice(rows_.rows * int64_t{sizeof(Moments)})) {
    if (spec.trains) resources().ReserveScratch(columns_.partial_bytes());
  }

  void Forward(const Pass& /*pass*/) override {
    Launch(NormalizeRows{norm(), node().Float("eps"), tensors().WeightFloats(node().Tensor("bias")),
                         NumbersOf(spec().y)});
  }

  void Backward(const Pass& /*pass*/) override {
    if (spec().trains) {
      Sums* partials = resources().scratch<Sums>();
      Launch(SumRowGradients{columns_, norm().moments, spec().x.get(), spec().dy.get(), partials});
      Launch(AffineGradients{{columns_, partials},
                             tensors().GradientFloats(node().Tensor("bias")),
                             tensors().GradientFloats(node().Tensor("weight"))});
    }
    if (spec().dx)
      Launch(NormalizeRowsBackward{norm(), NumbersOf(spec().dy), NumbersOf(spec().dx)});
  }

 private:
  RowNorm norm() const {
    return {rows_, !node().Flag("rms"), tensors().WeightFloats(node().Tensor("weight")),
            moments_.get<Moments>(), NumbersOf(spec().x)};
  }

  EachRow rows_;
  Columns columns_;
  Reserved moments_;
};

class Rotary final : public Operator {
 public:
  explicit Rotary(const OpSpec& spec)
      : Operator(spec), rotations_(resources().ReserveConstant(RotationsOf(*spec.node))) {}

  void Forward(const Pass& /*pass*/) override { Turn(spec().x, 1, spec().y); }
  void Backward(const Pass& /*pass*/) override { Turn(spec().dy, -1, spec().dx); }

 private:
  void Turn(Reserved from, float sense, Reserved to) const {
    const auto pairs = static_cast<int>(spec().in.channels / 2);
    Launch(Rotate{{OutputSize() / 2},
                  static_cast<int>(spec().in.pixels()),
                  pairs,
                  pairs / static_cast<int>(node().Int("heads")),
                  rotations_.get<float>(),
                  sense,
                  NumbersOf(from),
                  NumbersOf(to)});
  }

  Reserved rotations_;
};

class Softmax final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Pass& /*pass*/) override {
    Launch(SoftmaxRows{RowsOf(spec()), NumbersOf(spec().x), NumbersOf(spec().y)});
  }
  void Backward(const Pass& /*pass*/) override {
    Launch(SoftmaxRows{RowsOf(spec()), NumbersOf(spec().dy), NumbersOf(spec().dx),
                       NumbersOf(spec().y)});
  }
};

}  // namespace

OperatorTable RowOperators() {
  return {
      {"layer_norm", {Make<LayerNorm>}}, {"rotary", {Make<Rotary>}}, {"softmax", {Make<Softmax>}}};
}

}  // namespace tally::cuda
