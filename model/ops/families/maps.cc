// The op that most of a captured model's element-wise ops, views and casts come down to.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/text.h"
#include "model/ops/catalog.h"
#include "model/ops/mapping.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;
using enum MapFunction;

// One operand, for one example.
struct Operand {
  static Operand Of(const GraphNode& node, size_t i) {
    const Shape shape = node.Ints("shape");
    const Shape all = node.Ints("strides");
    const auto first = all.begin() + static_cast<int64_t>(i * shape.size());
    return {shape, {first, first + std::ssize(shape)}, node.Ints("offsets")[i]};
  }

  // Those along which it does not stay in one place, from the longest stride to the shortest.
  Shape MovingAxes() const {
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] > 1 && strides[axis] != 0) axes.push_back(axis);
    }
    std::ranges::stable_sort(axes, std::greater(),
                             [&](int64_t axis) { return std::abs(strides[axis]); });
    return axes;
  }

  int64_t At(int64_t i) const {
    int64_t at = offset;
    for (size_t axis = shape.size(); axis-- > 0; i /= shape[axis])
      at += i % shape[axis] * strides[axis];
    return at;
  }

  Shape shape;
  Shape strides;
  int64_t offset;
};

absl::Status CheckOperand(const Operand& operand, const ValueType& in) {
  const auto is_within = [&](int64_t step) { return step > -in.size() && step < in.size(); };
  const auto is_short = [&](int64_t step) { return is_within(step / 2); };
  if (in.is_image || in.element == ScalarType::kInt32 || operand.offset < 0 ||
      !is_within(operand.offset) || !std::ranges::all_of(operand.strides, is_short)) {
    return InputError("cannot read ", ShapeText(in.shape), " in that way");
  }
  int64_t lowest = operand.offset;
  int64_t highest = operand.offset;
  const Shape axes = operand.MovingAxes();
  for (const int64_t axis : std::views::reverse(axes)) {
    const int64_t stride = operand.strides[axis];
    if (std::abs(stride) <= highest - lowest) return InputError("reads windows that overlap");
    (stride < 0 ? lowest : highest) += stride * (operand.shape[axis] - 1);
    if (lowest < 0 || highest >= in.size())
      return InputError("reads past the end of ", ShapeText(in.shape));
  }
  return absl::OkStatus();
}

absl::StatusOr<Signature> InferMap(const GraphNode& node) {
  const std::optional<MapFunction> function = FunctionNamed(node.Text("function"));
  const std::optional<ScalarType> element = ElementOf(node);
  if (!function || !element)
    return InputError("has no such function as ", Quoted(node.Text("function")));
  const Shape shape = node.Ints("shape");
  if (std::ssize(node.in) != OperandsOf(*function) || shape.empty() ||
      std::ssize(shape) >= Strided::kMaxRank || std::ranges::min(shape) < 1 ||
      Elements(shape) > kMaxValueSize || node.Ints("offsets").size() != node.in.size() ||
      node.Ints("strides").size() != node.in.size() * shape.size()) {
    return InputError("needs a shape, and an offset and strides for each operand");
  }
  for (size_t i = 0; i < node.in.size(); ++i)
    RETURN_IF_ERROR(CheckOperand(Operand::Of(node, i), node.in[i]));
  if (!Mapping::Of(node, 1).is_of_floats && !TakesIntegers(*function))
    return InputError("needs floats");
  return Signature{{{shape, *element}}};
}

GradientRule RuleOfMap(const GraphNode& node) {
  const Mapping mapping = Mapping::Of(node, 1);
  GradientRule rule{.inputs = std::vector<int>(OperandsOfDerivative(mapping.function))};
  std::iota(rule.inputs.begin(), rule.inputs.end(), 0);
  rule.in_place = mapping.operands[0].is_contiguous() && mapping.array_sizes[0] == mapping.size &&
                  node.in[0].element == node.out[0].element &&
                  std::ranges::count(node.inputs, node.inputs[0]) == 1;
  if (rule.in_place && node.in.size() == 1) rule.gradient_in_place = 0;
  return rule;
}

using Operands = std::array<double, kMostOperands>;

double Evaluate(MapFunction function, const Operands& operands) {
  const auto [a, b, c] = operands;
  const double gate = std::clamp(a / 6 + 0.5, 0.0, 1.0);
  const double clamped = std::min(std::max(a, b), c);
  const auto one_if = [](bool holds) { return holds ? 1.0 : 0.0; };
  // clang-format off
  const std::array<double, kFunctionNames.size()> all = {
      a, a, std::abs(a), std::floor(a), std::sqrt(a), std::exp(a), std::expm1(a), std::log(a),
      std::log1p(a), std::sin(a), std::cos(a), std::erf(a), gate, a * gate,
      a + b, a - b, a * b, a / b, std::pow(a, b), std::max(a, b), std::min(a, b), one_if(a < b),
      one_if(a <= b), one_if(a == b),
      a != 0 ? b : c, clamped, clamped};
  // clang-format on
  return all[static_cast<size_t>(function)];
}

// Its derivatives are central differences.
reference::Numbers MapEach(Call& call) {
  constexpr double kStep = 1e-7;
  const Mapping mapping = Mapping::Of(call.node, 1);
  const ScalarType element = call.node.out[0].element;
  std::vector<Operand> places;
  places.reserve(call.in.size());
  for (size_t k = 0; k < call.in.size(); ++k) places.push_back(Operand::Of(call.node, k));
  return call.Each([&](int64_t i) {
    Operands operands{};
    std::vector<reference::Tape::Term> terms;
    for (size_t k = 0; k < places.size(); ++k) {
      const int64_t at = i / mapping.size * call.node.in[k].size() + places[k].At(i % mapping.size);
      operands[k] = call.tape[terms.emplace_back(call.in[k][at], 0).number];
    }
    double value = Evaluate(mapping.function, operands);
    if (!mapping.is_of_floats) value = std::floor(value);
    if (element != ScalarType::kFloat)
      return call.tape.Make(element == ScalarType::kBool ? (value != 0 ? 1 : 0)
                                                         : std::trunc(value));
    for (size_t k = 0; k < terms.size() && mapping.function != kDetach; ++k) {
      if (call.node.in[k].element != ScalarType::kFloat) continue;
      Operands above = operands;
      Operands below = operands;
      above[k] += kStep;
      below[k] -= kStep;
      terms[k].derivative =
          (Evaluate(mapping.function, above) - Evaluate(mapping.function, below)) / (2 * kStep);
    }
    return call.tape.Make(value, terms);
  });
}

// With a size of 1 along the dimensions that it repeats.
std::string ExportOperand(const OnnxCall& call, size_t k) {
  OnnxWriter& onnx = call.onnx;
  Operand operand = Operand::Of(call.node, k);
  const Shape axes = operand.MovingAxes();
  Shape stored;
  for (const int64_t axis : axes) stored.push_back(operand.shape[axis]);
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.strides[axis] == 0) operand.shape[axis] = 1;
  }
  if (Elements(stored) == call.node.in[k].size() && operand.offset == 0) {
    Shape order(axes.size() + 1);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order.begin() + 1, order.end(), {}, [&](int64_t i) { return axes[i - 1]; });
    return onnx.Reshape(onnx.Op("Transpose", {onnx.Reshape(call.in[k], stored)}, {{"perm", order}}),
                        operand.shape);
  }
  Shape places(Elements(operand.shape));
  for (int64_t i = 0; i < std::ssize(places); ++i) places[i] = operand.At(i);
  return onnx.Reshape(
      onnx.Op("Gather", {onnx.Reshape(call.in[k], {-1}), onnx.Ints(places)}, {{"axis", 1}}),
      operand.shape);
}

std::string ExportFunction(const Mapping& mapping, OnnxWriter& onnx,
                           const std::vector<std::string>& in) {
  switch (mapping.function) {
    case kExpm1:
      return onnx.Op("Sub", {onnx.Op("Exp", in), onnx.Float(1)});
    case kLog1p:
      return onnx.Op("Log", {onnx.Op("Add", {in[0], onnx.Float(1)})});
    case kHardsigmoid:
      return onnx.Op("HardSigmoid", in, {{"alpha", 1.0 / 6}});
    case kDivide:
      if (mapping.is_of_floats) return onnx.Op("Div", in);
      return onnx.Op("Div", {onnx.Op("Sub", {in[0], onnx.Op("Mod", in)}), in[1]});
    case kWhere:
      return onnx.Op("Where", {onnx.Cast(in[0], OnnxWriter::Type::kBool), in[1], in[2]});
    case kClamp:
    case kHardtanh:
      return onnx.Op("Min", {onnx.Op("Max", {in[0], in[1]}), in[2]});
    default:
      break;
  }
  // clang-format off
  static constexpr auto kSame = std::to_array<std::string_view>({
      "Identity", "Identity", "Abs", "Floor", "Sqrt", "Exp", "", "Log", "", "Sin", "Cos", "Erf", "",
      "HardSwish", "Add", "Sub", "Mul", "", "Pow", "Max", "Min", "Less", "LessOrEqual", "Equal"});
  // clang-format on
  return onnx.Op(kSame[static_cast<size_t>(mapping.function)], in);
}

std::string ExportMap(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const Mapping mapping = Mapping::Of(call.node, 1);
  std::vector<std::string> operands;
  operands.reserve(call.in.size());
  for (size_t k = 0; k < call.in.size(); ++k) {
    operands.push_back(onnx.Cast(ExportOperand(call, k),
                                 mapping.is_of_floats ? ScalarType::kFloat : ScalarType::kInt64));
  }
  const ValueType& out = call.node.out[0];
  return onnx.Op("Expand", {onnx.Cast(ExportFunction(mapping, onnx, operands), out.element),
                            onnx.Ints(out.shape)});
}

OpExample Example(std::string name, const char* function, std::vector<ValueType> inputs,
                  const Shape& shape, const Shape& strides, const Shape& offsets) {
  return {std::move(name),
          std::move(inputs),
          {{"function", function}, {"shape", shape}, {"strides", strides}, {"offsets", offsets}}};
}

// A function of up to three operands, at each place of `shape`. An operand is a strided view of an
// input, so this also transposes, slices and broadcasts. It computes with floats if there are any
// among the inputs, and gives the type that `element` names.
Op Map() {
  return {
      .name = "map",
      .attributes = {"function", "shape", "strides", "offsets", "element"},
      .infer = InferMap,
      .gradient = RuleOfMap,
      .reference = MapEach,
      .onnx = ExportMap,
      .examples = {Example("Transposing", "copy", {{{105}}}, {5, 7, 3}, {7, 1, 35}, {0}),
                   Example("OfAReversedSlice", "copy", {{{60}}}, {3, 4}, {20, -2}, {11}),
                   Example("OfOneNumber", "copy", {{{3}}}, {1}, {0}, {2}),
                   Example("RepeatingInTwoDimensions", "multiply", {{{90}}, {{5}}}, {2, 5, 9},
                           {45, 9, 1, 0, 1, 0}, {0, 0}),
                   Example("OverManyTiles", "subtract", {{{37}}, {{9}}}, {9, 37}, {0, 1, 1, 0},
                           {0, 0}),
                   Example("OfAChoice", "where", {{{4}, ScalarType::kBool}, {{28}}, {{1}}}, {4, 7},
                           {1, 0, 7, 1, 0, 0}, {0, 0, 0})},
      .stops_gradient = [](const GraphNode& node) { return node.Text("function") == "detach"; }};
}

}  // namespace

std::vector<Op> MapOps() { return {Map()}; }

}  // namespace tally
