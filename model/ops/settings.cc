#include "model/ops/settings.h"

#include <algorithm>
#include <numbers>

#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/portable_math.h"

namespace tally {

Window Window::Of(const GraphNode& node) {
  Window window;
  const auto read = [&](std::string_view name, std::array<int64_t, 2>& pair) {
    if (const Shape given = node.Ints(name); !given.empty()) pair = {given.front(), given.back()};
  };
  read("kernel", window.kernel);
  read("stride", window.stride);
  read("padding", window.padding);
  read("dilation", window.dilation);
  return window;
}

absl::StatusOr<Dims> Window::Slide(const ValueType& image, int64_t channels) const {
  const auto is_within = [](std::array<int64_t, 2> pair, int64_t least) {
    return std::ranges::min(pair) >= least && std::ranges::max(pair) <= int64_t{1} << 30;
  };
  if (!is_within(kernel, 1) || !is_within(stride, 1) || !is_within(padding, 0) ||
      !is_within(dilation, 1)) {
    return InputError("has a window that is out of range");
  }
  const Dims in = image.dims();
  const std::array padded{in.height + 2 * padding[0], in.width + 2 * padding[1]};
  const std::array reach{(kernel[0] - 1) * dilation[0] + 1, (kernel[1] - 1) * dilation[1] + 1};
  if (padded[0] < reach[0] || padded[1] < reach[1]) {
    return InputError("has a kernel that spans ", ShapeText(reach), ", more than its input ",
                      ShapeText(image.shape),
                      "; use a smaller kernel, more padding, less pooling or a larger input");
  }
  const auto extent = [&](int axis) { return (padded[axis] - reach[axis]) / stride[axis] + 1; };
  return Dims{channels, extent(0), extent(1)};
}

Convolution Convolution::Of(const GraphNode& node) {
  return {Window::Of(node), node.Tensor("weight").value(), node.Tensor("bias"),
          node.Int("groups", 1)};
}

PoolAxes PoolAxes::Of(const GraphNode& node) {
  const Window window = Window::Of(node);
  const bool is_adaptive = !node.Ints("size").empty();
  const auto axis = [&](int i) {
    return Axis{is_adaptive ? 0 : static_cast<int>(window.kernel[i]),
                static_cast<int>(window.stride[i]), static_cast<int>(window.padding[i]),
                static_cast<int>(node.in[0].shape[i + 1]),
                static_cast<int>(node.out[0].shape[i + 1])};
  };
  return {axis(0), axis(1)};
}

Activation ActivationOf(const GraphNode& node) {
  return Activation::Named(node.Text("function"), node.Float("slope")).value();
}

Dropout DropoutOf(const GraphNode& node) {
  return {node.Float("rate"), static_cast<uint64_t>(node.Int("seed")), node.Int("layer")};
}

AttentionShape AttentionShapeOf(const GraphNode& node) {
  const bool is_packed = node.Flag("packed");
  const int64_t heads = node.Int("heads");
  const int64_t kv_heads = node.Int("kv_heads", heads);
  const int64_t row = node.in[0].shape[1];
  const int64_t width = row / (is_packed ? heads + 2 * kv_heads : heads);
  const auto operand = [&](int input, int64_t heads_before, int64_t own_heads) {
    return is_packed ? AttentionShape::Operand{0, heads_before * width, row}
                     : AttentionShape::Operand{input, 0, own_heads * width};
  };
  const int64_t keys = node.in[is_packed ? 0 : 1].shape[0];
  const bool has_mask = node.in.back().element == ScalarType::kBool;
  return {.queries = node.in[0].shape[0],
          .keys = keys,
          .heads = heads,
          .kv_heads = kv_heads,
          .width = width,
          .q = operand(0, 0, heads),
          .k = operand(1, heads, kv_heads),
          .v = operand(2, heads + kv_heads, kv_heads),
          .is_causal = node.Flag("causal"),
          .mask_size = has_mask ? node.in.back().size() : 0,
          .mask_row = has_mask && node.in.back().rank() == 2 ? keys : 0};
}

std::optional<ScalarType> ElementOf(const GraphNode& node) {
  const std::string_view name = node.Text("element");
  if (name.empty()) return ScalarType::kFloat;
  if (name == "int64") return ScalarType::kInt64;
  if (name == "bool") return ScalarType::kBool;
  return std::nullopt;
}

Reduction ReductionOf(const GraphNode& node, int64_t examples, void* x) {
  const Shape& shape = node.in[0].shape;
  return {Reduction::Named(node.Text("function")).value(),
          {examples * shape[0], shape[1], shape[2]},
          {x, node.in[0].element}};
}

Gathering GatheringOf(const GraphNode& node, int64_t examples, const void* indices) {
  const Shape& tables = node.in[0].shape;
  const Shape& lists = node.in[1].shape;
  return {.tables = examples * tables[0],
          .rows = tables[1],
          .width = tables[2],
          .count = lists[1],
          .tables_per_index = tables[0] / lists[0],
          .indices = static_cast<const int64_t*>(indices)};
}

GraphNode AsConv(const GraphNode& node) {
  const auto image = [](const Shape& all) { return ValueType::Image({all[3], all[1], all[2]}); };
  GraphNode conv = node;
  conv.message.set_op("conv");
  conv.in = {image(node.in[0].shape)};
  conv.out = {image(node.out[0].shape)};
  conv.tensors = {{"weight", 0}};
  return conv;
}

std::optional<Scorer::Loss> LossOf(const GraphNode& node) {
  const std::string_view name = node.Text("function");
  if (name == "cross_entropy") return Scorer::Loss::kCrossEntropy;
  if (name == "binary_cross_entropy") return Scorer::Loss::kBinaryCrossEntropy;
  if (name == "mse") return Scorer::Loss::kSquaredError;
  return std::nullopt;
}

// Frequencies and angles are rounded to floats, as Hugging Face's are.
std::vector<float> RotationsOf(const GraphNode& node) {
  const int64_t positions = node.in[0].shape[0];
  const int64_t half = node.in[0].shape[1] / node.Int("heads") / 2;
  std::vector<float> rotations(positions * 2 * half);
  for (int64_t i = 0; i < half; ++i) {
    const float exponent = static_cast<float>(i) / static_cast<float>(half);
    const float frequency =
        1 / static_cast<float>(portable::Exp(exponent * portable::Log(node.Real("theta"))));
    for (int64_t position = 0; position < positions; ++position) {
      const double turns = static_cast<float>(position) * frequency / std::numbers::pi;
      rotations[position * 2 * half + i] = static_cast<float>(portable::CosPi(turns));
      rotations[(position * 2 + 1) * half + i] = static_cast<float>(portable::SinPi(turns));
    }
  }
  return rotations;
}

}  // namespace tally
