// Pooling. With a `size`, it is adaptive; otherwise it has a window.

#include <algorithm>

#include "model/ops/catalog.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;
using reference::Number;
using reference::Numbers;
using reference::Position;

absl::StatusOr<ValueType> Pooled(const GraphNode& node) {
  RETURN_IF_ERROR(CheckFloats(node, 1));
  RETURN_IF_ERROR(CheckImage(node.in[0]));
  const int64_t channels = node.in[0].shape[0];
  if (const Shape size = node.Ints("size"); !size.empty())
    return ValueType::Image({channels, size.front(), size.back()});
  const Window window = Window::Of(node);
  ASSIGN_OR_RETURN(const Dims out, window.Slide(node.in[0], channels));
  if (2 * window.padding[0] > window.kernel[0] || 2 * window.padding[1] > window.kernel[1])
    return InputError("has more padding than half its kernel");
  return ValueType::Image(out);
}

bool Covers(const Axis& axis, int64_t output, int64_t input) {
  if (axis.kernel == 0) {
    // Stretched to one length, the two overlap.
    return input * axis.outputs < (output + 1) * axis.inputs &&
           output * axis.inputs < (input + 1) * axis.outputs;
  }
  const int64_t start = output * axis.stride - axis.padding;
  return start <= input && input < start + axis.kernel;
}

// The inputs of output `i`, without the padding.
Numbers Under(const Call& call, const PoolAxes& axes, int64_t i) {
  const Dims in = call.node.in[0].dims();
  const Position out = Position::Of(i, call.node.out[0].dims());
  Numbers under;
  for (int64_t pixel = 0; pixel < in.pixels(); ++pixel) {
    const Position at{out.example, out.channel, pixel / in.width, pixel % in.width};
    if (Covers(axes.rows, out.row, at.row) && Covers(axes.columns, out.column, at.column))
      under.push_back(call.in[0][at.InPyTorch(in)]);
  }
  return under;
}

Attributes OnnxWindow(const GraphNode& node) {
  const auto [rows, columns] = PoolAxes::Of(node);
  return {{"kernel_shape", Shape{rows.kernel, columns.kernel}},
          {"strides", Shape{rows.stride, columns.stride}},
          {"pads", Shape{rows.padding, columns.padding, rows.padding, columns.padding}}};
}

// Its second output names the pixel that each number came from.
Op MaxPool() {
  return {.name = "max_pool",
          .attributes = {"kernel", "stride", "padding"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            ASSIGN_OR_RETURN(const ValueType out, Pooled(node));
            return Signature{{out, out.Of(ScalarType::kInt32)}};
          },
          .gradient = [](const GraphNode& /*node*/) { return GradientRule{.outputs = {1}}; },
          .reference =
              [](Call& call) {
                const PoolAxes axes = PoolAxes::Of(call.node);
                return call.Each([&](int64_t i) {
                  return std::ranges::max(Under(call, axes, i), {},
                                          [&](Number x) { return call.tape[x]; });
                });
              },
          .onnx =
              [](const OnnxCall& call) {
                return call.onnx.Op("MaxPool", call.in, OnnxWindow(call.node));
              }};
}

// [output][input].
std::string AveragingMatrix(OnnxWriter& onnx, const Axis& axis) {
  std::vector<float> shares;
  for (int output = 0; output < axis.outputs; ++output) {
    for (int input = 0; input < axis.inputs; ++input)
      shares.push_back(Covers(axis, output, input) ? 1 / axis.Length(output) : 0);
  }
  return onnx.Floats({axis.outputs, axis.inputs}, shares);
}

std::string ExportAverage(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const auto [rows, columns] = PoolAxes::Of(call.node);
  if (rows.kernel > 0) {
    Attributes attributes = OnnxWindow(call.node);
    attributes.emplace("count_include_pad", 1);
    return onnx.Op("AveragePool", call.in, attributes);
  }
  if (rows.outputs == 1 && columns.outputs == 1) return onnx.Op("GlobalAveragePool", call.in);
  const std::string by_rows = onnx.Op("MatMul", {AveragingMatrix(onnx, rows), call.in[0]});
  return onnx.Op("MatMul", {by_rows, onnx.Op("Transpose", {AveragingMatrix(onnx, columns)})});
}

Op AvgPool() {
  return {.name = "avg_pool",
          .attributes = {"kernel", "stride", "padding", "size"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            ASSIGN_OR_RETURN(const ValueType out, Pooled(node));
            return Signature{{out}};
          },
          .reference =
              [](Call& call) {
                const PoolAxes axes = PoolAxes::Of(call.node);
                const int window = axes.rows.kernel * axes.columns.kernel;
                return call.Each([&](int64_t i) {
                  const Numbers under = Under(call, axes, i);
                  return call.tape.Sum(
                      under, 1 / (window > 0 ? window : static_cast<double>(under.size())));
                });
              },
          .onnx = ExportAverage};
}

}  // namespace

std::vector<Op> PoolOps() { return {MaxPool(), AvgPool()}; }

}  // namespace tally
