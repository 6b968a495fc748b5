// Convolutions, linear layers, and products of two values.

#include <optional>

#include "cuda/ops/linear_products.h"
#include "cuda/ops/operators.h"

namespace tally::cuda {
namespace {

using Direction = Product::Direction;

// What convolutions and linear layers have in common.
class WithBias : public Operator {
 protected:
  explicit WithBias(const OpSpec& spec)
      : Operator(spec),
        weight_(node().Tensor("weight").value()),
        bias_(node().Tensor("bias")),
        columns_(Columns::Of(spec.type, 1, spec.examples * spec.out.pixels(), spec.out.channels)) {
    if (!bias_) return;
    tensors().SetStorage(*bias_, {.weight = spec.y_type});
    if (spec.trains) resources().ReserveScratch(columns_.partial_bytes());
  }

  int weight() const { return weight_; }
  bool has_bias() const { return bias_.has_value(); }
  Numbers Bias() const { return bias_ ? tensors().Weight(*bias_) : Numbers{}; }

  // Takes dy back through the fused function, in place, and sums it for the bias. For a ReLU, that
  // is one pass.
  void BackThroughEpilogue() const {
    void* dy = spec().dy.get();
    const bool sums = bias_ && spec().trains;
    const bool relu = spec().then_relu;
    if (const std::optional<Activation> function = node().then_applies();
        function && !(sums && relu))
      Launch(
          ActivationBackwardKernel(*function, OutputExtent(), spec().outputs.back().get(), dy, dy));
    if (!sums) return;
    Sums* partials = resources().scratch<Sums>();
    Launch(SumGradients{columns_,
                        {},
                        nullptr,
                        dy,
                        relu,
                        relu ? spec().y.get() : nullptr,
                        relu ? dy : nullptr,
                        partials});
    Launch(AffineGradients{{columns_, partials}, tensors().GradientFloats(bias_)});
  }

 private:
  int weight_;
  std::optional<int> bias_;
  Columns columns_;
};

// cuBLAS does the bias and a ReLU. Any other function, or an addition, is a launch of its own.
class Linear final : public WithBias {
 public:
  explicit Linear(const OpSpec& spec) : WithBias(spec), transposed_(node().Flag("transposed")) {
    tensors().SetStorage(weight(), {.weight = spec.type});
    const LinearProducts products{static_cast<int>(spec.examples * spec.in.pixels()),
                                  static_cast<int>(spec.in.channels),
                                  static_cast<int>(spec.out.channels), spec.type, transposed_};
    MatrixProduct forward = products.Forward(spec.y_type);
    MatrixProduct fused = forward;
    fused.bias = has_bias();
    fused.relu = spec.then_relu;
    fused.tf32 = spec.options.tf32;
    forward_ = PlanProduct(resources().Plan(fused) != nullptr ? fused : forward);
    if (spec.dx) to_input_ = PlanProduct(products.ToInput());
    if (spec.trains && spec.dy) to_weight_ = PlanProduct(products.ToWeight());
  }

  void Forward(const Pass& /*pass*/) override {
    const Numbers sums{spec().outputs.back().get(), spec().y_type};
    const MatrixProduct& done = forward_.product;
    Multiply(forward_, {spec().x.get(), tensors().Weight(weight()).data, sums.data,
                        done.bias ? Bias().data : nullptr});
    if (done.bias != has_bias() || done.relu != spec().then_relu)
      Launch(AddBiasAndRelu{OutputSize(), done.columns, Bias(), spec().then_relu, sums});
    if (const std::optional<Activation> function = node().then_applies();
        function && !spec().then_relu)
      Launch(ActivationKernel(*function, OutputExtent(), sums.data, spec().y.get()));
    if (spec().x2) Launch(Sum{OutputExtent(), spec().y.get(), spec().x2.get(), spec().y.get()});
  }

  void Backward(const Pass& /*pass*/) override {
    BackThroughEpilogue();
    void* x = spec().x.get();
    void* dy = spec().dy.get();
    if (spec().trains) {
      Multiply(to_weight_,
               {transposed_ ? x : dy, transposed_ ? dy : x, tensors().GradientFloats(weight())});
    }
    if (spec().dx) Multiply(to_input_, {dy, tensors().Weight(weight()).data, spec().dx.get()});
    CopyValue(spec().dy, spec().dx2);
  }

 private:
  bool transposed_;
  Multiplier forward_;
  Multiplier to_input_;
  Multiplier to_weight_;
};

ConvShape ShapeOf(const OpSpec& spec) {
  const auto pair = [](std::array<int64_t, 2> given) {
    return ConvShape::Pair{static_cast<int>(given[0]), static_cast<int>(given[1])};
  };
  const Convolution op = Convolution::Of(*spec.node);
  return {.examples = static_cast<int>(spec.examples),
          .inputs = static_cast<int>(spec.in.channels),
          .outputs = static_cast<int>(spec.out.channels),
          .groups = static_cast<int>(op.groups),
          .in = pair({spec.in.height, spec.in.width}),
          .out = pair({spec.out.height, spec.out.width}),
          .kernel = pair(op.window.kernel),
          .stride = pair(op.window.stride),
          .padding = pair(op.window.padding),
          .dilation = pair(op.window.dilation)};
}

// Each product is cuDNN's if it can, with the bias and the ReLU if it can, and otherwise ours.
class Conv final : public WithBias {
 public:
  explicit Conv(const OpSpec& spec) : WithBias(spec), shape_(ShapeOf(spec)) {
    // cuDNN has no engine that gives floats from bf16 and repeats its bits.
    tensors().SetStorage(weight(), {spec.type, spec.type, shape_.depth(), shape_.taps()});
    Product fused = ProductFor(Direction::kForward);
    fused.bias = has_bias();
    fused.relu = spec.then_relu;
    if (HasEpilogue()) fused_ = resources().Plan(fused);
    if (fused_ == nullptr) forward_ = PlanPlain(Direction::kForward);
    if (spec.trains && spec.dy) to_filter_ = PlanPlain(Direction::kToFilter);
    if (spec.dx) to_input_ = PlanPlain(Direction::kToInput);
  }

  void Forward(const Pass& /*pass*/) override {
    const ConvOperands operands{NumbersOf(spec().x), tensors().Weight(weight()),
                                NumbersOf(spec().y)};
    if (fused_ != nullptr) return Run(*fused_, operands, Bias().data);
    RunOr<Convolve>(forward_, operands);
    if (HasEpilogue())
      Launch(AddBiasAndRelu{OutputSize(), shape_.outputs, Bias(), spec().then_relu, operands.y});
  }

  void Backward(const Pass& /*pass*/) override {
    BackThroughEpilogue();
    const Numbers dy = NumbersOf(spec().dy);
    if (spec().trains)
      RunOr<ConvolveToFilter>(to_filter_, {NumbersOf(spec().x), tensors().Gradient(weight()), dy});
    if (spec().dx)
      RunOr<ConvolveToInput>(to_input_, {NumbersOf(spec().dx), tensors().Weight(weight()), dy});
  }

 private:
  bool HasEpilogue() const { return has_bias() || spec().then_relu; }
  Product ProductFor(Direction direction) const {
    return {shape_, direction, spec().type, spec().type, spec().options.tf32};
  }

  const ProductPlan* PlanPlain(Direction direction) {
    const ProductPlan* plan = resources().Plan(ProductFor(direction));
    if (plan == nullptr) NoteSlow();
    return plan;
  }

  void Run(const ProductPlan& plan, const ConvOperands& operands, void* bias = nullptr) const {
    plan.Run({operands.x.data, operands.w.data, operands.y.data, bias}, resources().scratch());
  }

  template <typename Fallback>
  void RunOr(const ProductPlan* plan, const ConvOperands& operands) const {
    plan != nullptr ? Run(*plan, operands) : Launch(Fallback{shape_, operands});
  }

  ConvShape shape_;
  const ProductPlan* fused_ = nullptr;
  const ProductPlan* forward_ = nullptr;
  const ProductPlan* to_filter_ = nullptr;
  const ProductPlan* to_input_ = nullptr;
};

// As linear layers, whose weights are the second input.
class MatMul final : public Operator {
 public:
  explicit MatMul(const OpSpec& spec) : Operator(spec) {
    const auto rows = static_cast<int>(node().out[0].shape.end()[-2]);
    const auto columns = static_cast<int>(spec.out.channels);
    products_ = {rows,      static_cast<int>(spec.in.channels), columns,
                 spec.type, !node().Flag("transposed"),         OutputSize() / rows / columns};
    forward_ = PlanProduct(products_.Forward(spec.type));
    if (spec.dx) to_left_ = PlanProduct(products_.ToInput());
    if (spec.dx2) to_right_ = PlanProduct(products_.ToWeight(spec.type));
  }

  void Forward(const Pass& /*pass*/) override {
    Multiply(forward_, {spec().x.get(), spec().x2.get(), spec().y.get()});
  }

  void Backward(const Pass& /*pass*/) override {
    void* x = spec().x.get();
    void* dy = spec().dy.get();
    if (spec().dx) Multiply(to_left_, {dy, spec().x2.get(), spec().dx.get()});
    const bool x_first = products_.transposed;
    if (spec().dx2) Multiply(to_right_, {x_first ? x : dy, x_first ? dy : x, spec().dx2.get()});
  }

 private:
  LinearProducts products_;
  Multiplier forward_;
  Multiplier to_left_;
  Multiplier to_right_;
};

}  // namespace

OperatorTable ProductOperators() {
  return {{"linear", {Make<Linear>}}, {"conv", {Make<Conv>}}, {"matmul", {Make<MatMul>}}};
}

}  // namespace tally::cuda
