// Convolutions and linear layers.

#include <map>
#include <optional>

#include "cuda/slice/operators.h"

namespace tally::cuda {
namespace {

using Direction = Product::Direction;

// Each product is the library's if it can, with the bias and the ReLU if it can, and otherwise
// ours.
class ProductOperator final : public Operator {
 public:
  ProductOperator(const OpSpec& spec, LaneResources::Library library, ConvShape shape, int weight,
                  std::optional<int> bias)
      : Operator(spec),
        library_(library),
        shape_(shape),
        weight_(weight),
        bias_(bias),
        // cuDNN has no engine that gives floats from bf16 and repeats its bits.
        filter_gradient_(library == LaneResources::Library::kCudnn ? spec.type : Type::kFloat) {
    tensors().SetStorage(weight, {spec.type, filter_gradient_, shape.depth(), shape.taps()});
    if (bias) tensors().SetStorage(*bias, {.weight = spec.y_type});
    for (const int64_t examples : spec.options.evaluation_sizes) PlanForward(examples);
    for (const int64_t examples : spec.options.training_sizes) {
      PlanForward(examples);
      PlanBackward(examples);
    }
  }

  bool is_slow() const override { return is_slow_; }

  void Forward(Pass pass) override {
    const Plans& plans = plans_.at(pass.examples);
    const ConvOperands operands{
        {spec().x.get(), spec().type}, tensors().Weight(weight_), {spec().y.get(), spec().y_type}};
    const Numbers bias = bias_ ? tensors().Weight(*bias_) : Numbers{};
    if (plans.fused != nullptr) return Run(*plans.fused, operands, bias.data);
    Multiply<Convolve>(plans.forward, pass, operands);
    if (!HasEpilogue()) return;
    Launch(AddBiasAndRelu{static_cast<int>(pass.examples * spec().out.size()), shape_.outputs, bias,
                          spec().then_relu, operands.y});
  }

  void Backward(Pass pass) override {
    const Plans& plans = plans_.at(pass.examples);
    BackThroughEpilogue(pass);
    const Numbers dy{spec().dy.get(), spec().type};
    if (spec().trains) {
      Multiply<ConvolveToFilter>(plans.to_filter, pass,
                                 {{spec().x.get(), spec().type}, tensors().Gradient(weight_), dy});
    }
    if (spec().dx) {
      Multiply<ConvolveToInput>(plans.to_input, pass,
                                {{spec().dx.get(), spec().type}, tensors().Weight(weight_), dy});
    }
  }

 private:
  // For one size of slice.
  struct Plans {
    const ProductPlan* fused = nullptr;
    const ProductPlan* forward = nullptr;
    const ProductPlan* to_filter = nullptr;
    const ProductPlan* to_input = nullptr;
  };

  bool HasEpilogue() const { return bias_ || spec().then_relu; }
  ConvShape ShapeFor(int64_t examples) const {
    ConvShape shape = shape_;
    shape.examples = static_cast<int>(examples);
    return shape;
  }
  Columns OutputColumns(int64_t examples) const {
    return Columns::Of(spec().type, 1, examples * spec().out.pixels(), shape_.outputs);
  }
  Product ProductFor(int64_t examples, Direction direction, Type result) const {
    return {ShapeFor(examples), direction, spec().type, result, spec().options.tf32};
  }

  const ProductPlan* PlanPlain(int64_t examples, Direction direction, Type result) {
    const ProductPlan* plan = resources().Plan(library_, ProductFor(examples, direction, result));
    is_slow_ = is_slow_ || plan == nullptr;
    return plan;
  }

  void PlanForward(int64_t examples) {
    Plans& plans = plans_[examples];
    Product fused = ProductFor(examples, Direction::kForward, spec().y_type);
    fused.bias = bias_.has_value();
    fused.relu = spec().then_relu;
    if (HasEpilogue()) plans.fused = resources().Plan(library_, fused);
    if (plans.fused == nullptr)
      plans.forward = PlanPlain(examples, Direction::kForward, spec().y_type);
  }

  void PlanBackward(int64_t examples) {
    Plans& plans = plans_[examples];
    if (spec().trains)
      plans.to_filter = PlanPlain(examples, Direction::kToFilter, filter_gradient_);
    if (spec().dx) plans.to_input = PlanPlain(examples, Direction::kToInput, spec().type);
    if (bias_) resources().ReserveScratch(OutputColumns(examples).partial_bytes());
  }

  // One pass over dy takes it back through the ReLU, and sums it for the bias.
  void BackThroughEpilogue(Pass pass) const {
    const bool relu = spec().then_relu;
    void* dy = spec().dy.get();
    if (!bias_ || !spec().trains) {
      if (relu) Launch(ActivateBackward<Relu>{OutputExtent(pass), spec().y.get(), dy, dy});
      return;
    }
    const Columns columns = OutputColumns(pass.examples);
    Sums* partials = resources().scratch<Sums>();
    Launch(SumGradients{columns,
                        {},
                        nullptr,
                        dy,
                        relu,
                        relu ? spec().y.get() : nullptr,
                        relu ? dy : nullptr,
                        partials});
    Launch(AffineGradients{{columns, partials}, tensors().GradientFloats(bias_)});
  }

  void Run(const ProductPlan& plan, const ConvOperands& operands, void* bias = nullptr) const {
    plan.Run({operands.x.data, operands.w.data, operands.y.data, bias}, resources().scratch());
  }

  template <typename Fallback>
  void Multiply(const ProductPlan* plan, Pass pass, const ConvOperands& operands) const {
    plan != nullptr ? Run(*plan, operands) : Launch(Fallback{ShapeFor(pass.examples), operands});
  }

  LaneResources::Library library_;
  ConvShape shape_;
  int weight_;
  std::optional<int> bias_;
  Type filter_gradient_;
  std::map<int64_t, Plans> plans_;  // By examples.
  bool is_slow_ = false;
};

ConvShape::Pair PairOf(std::array<int64_t, 2> pair) {
  return {static_cast<int>(pair[0]), static_cast<int>(pair[1])};
}

ConvShape BetweenPixels(const OpSpec& spec) {
  return {.inputs = static_cast<int>(spec.in.channels),
          .outputs = static_cast<int>(spec.out.channels)};
}

}  // namespace

OperatorPtr Plan(const op::Linear& op, const OpSpec& spec) {
  return std::make_unique<ProductOperator>(spec, LaneResources::Library::kCublas,
                                           BetweenPixels(spec), op.weight, op.bias);
}

OperatorPtr Plan(const op::Conv& op, const OpSpec& spec) {
  ConvShape shape = BetweenPixels(spec);
  shape.groups = static_cast<int>(op.groups);
  shape.in = PairOf({spec.in.height, spec.in.width});
  shape.out = PairOf({spec.out.height, spec.out.width});
  shape.kernel = PairOf(op.window.kernel);
  shape.stride = PairOf(op.window.stride);
  shape.padding = PairOf(op.window.padding);
  shape.dilation = PairOf(op.window.dilation);
  return std::make_unique<ProductOperator>(spec, LaneResources::Library::kCudnn, shape, op.weight,
                                           op.bias);
}

}  // namespace tally::cuda
