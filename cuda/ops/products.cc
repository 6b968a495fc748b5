// Convolutions, linear layers, and products of two values.

#include <optional>
#include <type_traits>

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

ConvShape ShapeOf(const GraphNode& conv, int64_t examples) {
  const auto pair = [](std::array<int64_t, 2> given) {
    return ConvShape::Pair{static_cast<int>(given[0]), static_cast<int>(given[1])};
  };
  const Convolution op = Convolution::Of(conv);
  const Dims in = conv.in[0].dims();
  const Dims out = conv.out[0].dims();
  return {.examples = static_cast<int>(examples),
          .inputs = static_cast<int>(in.channels),
          .outputs = static_cast<int>(out.channels),
          .groups = static_cast<int>(op.groups),
          .in = pair({in.height, in.width}),
          .out = pair({out.height, out.width}),
          .kernel = pair(op.window.kernel),
          .stride = pair(op.window.stride),
          .padding = pair(op.window.padding),
          .dilation = pair(op.window.dilation)};
}

// Each product is cuDNN's if it can, with the bias and the ReLU if it can, and otherwise ours.
class Conv final : public WithBias {
 public:
  explicit Conv(const OpSpec& spec) : WithBias(spec), shape_(ShapeOf(node(), spec.examples)) {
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

// Each example's filters, and their gradient, pass through a copy in cuDNN's order. So do its
// images, if they would not be aligned.
class ConvByValue final : public Operator {
 public:
  explicit ConvByValue(const OpSpec& spec)
      : Operator(spec),
        shape_(ShapeOf(AsConv(node()), node().in[0].shape[0])),
        size_(static_cast<int>(node().in[1].size())),
        filters_(resources().ReserveTemporary(0, FloatBytes(size_))),
        forward_(Plan(Direction::kForward)),
        to_input_(spec.dx ? Plan(Direction::kToInput) : nullptr),
        to_filter_(spec.dx2 ? Plan(Direction::kToFilter) : nullptr) {
    constexpr int64_t kAligned = 4;  // Floats.
    if (spec.examples == 1 || (spec.in.size() % kAligned == 0 && spec.out.size() % kAligned == 0))
      return;
    in_ = resources().ReserveTemporary(1, FloatBytes(spec.in.size()));
    out_ = resources().ReserveTemporary(2, FloatBytes(spec.out.size()));
  }

  void Forward(const Pass& /*pass*/) override {
    for (int64_t i = 0; i < spec().examples; ++i) {
      ReadFilters(i);
      Run<Convolve>(forward_, i, spec().x, spec().y);
    }
  }

  void Backward(const Pass& /*pass*/) override {
    for (int64_t i = 0; i < spec().examples; ++i) {
      if (spec().dx) {
        ReadFilters(i);
        Run<ConvolveToInput>(to_input_, i, spec().dx, spec().dy);
      }
      if (!spec().dx2) continue;
      Run<ConvolveToFilter>(to_filter_, i, spec().x, spec().dy);
      Launch(Transpose{
          size_, shape_.depth(), shape_.taps(), NumbersOf(filters_), {At(spec().dx2, i * size_)}});
    }
  }

 private:
  const ProductPlan* Plan(Direction direction) {
    const Product product{shape_, direction, Type::kFloat, Type::kFloat, spec().options.tf32};
    const ProductPlan* plan = resources().Plan(product);
    if (plan == nullptr) NoteSlow();
    return plan;
  }

  void ReadFilters(int64_t example) const {
    Launch(Transpose{size_,
                     shape_.taps(),
                     shape_.depth(),
                     {At(spec().x2, example * size_)},
                     NumbersOf(filters_)});
  }

  template <typename Fallback>
  void Run(const ProductPlan* plan, int64_t example, Reserved in, Reserved out) const {
    const auto stage = [&](Reserved all, int64_t size, Reserved copy, bool is_written,
                           bool is_done) {
      auto* own = static_cast<float*>(At(all, example * size));
      if (!copy) return Numbers{own};
      if (is_written && is_done) resources().stream().Copy(copy.get<float>(), own, size);
      if (!is_written && !is_done) resources().stream().Copy(own, copy.get<float>(), size);
      return NumbersOf(copy);
    };
    const auto stage_both = [&](bool is_done) {
      return ConvOperands{
          stage(in, spec().in.size(), in_, std::is_same_v<Fallback, ConvolveToInput>, is_done),
          NumbersOf(filters_),
          stage(out, spec().out.size(), out_, std::is_same_v<Fallback, Convolve>, is_done)};
    };
    const ConvOperands operands = stage_both(/*is_done=*/false);
    plan == nullptr ? Launch(Fallback{shape_, operands})
                    : plan->Run({operands.x.data, operands.w.data, operands.y.data, nullptr},
                                resources().scratch());
    stage_both(/*is_done=*/true);
  }

  ConvShape shape_;
  int size_;  // Of the filters.
  Reserved filters_;
  Reserved in_;
  Reserved out_;
  const ProductPlan* forward_;
  const ProductPlan* to_input_;
  const ProductPlan* to_filter_;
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
  return {{"linear", {Make<Linear>}},
          {"conv", {Make<Conv>}},
          {"convolve", {.plan = Make<ConvByValue>, .needs_fp32 = true}},
          {"matmul", {Make<MatMul>}}};
}

}  // namespace tally::cuda
