// Linear layers, convolutions, and products of two values.

#include <algorithm>
#include <iterator>

#include "common/base/text.h"
#include "model/ops/catalog.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;
using reference::Numbers;
using reference::Position;

GradientRule ReadsInputIfTrained(const GraphNode& node) {
  return {.inputs = node.trains ? std::vector{0} : std::vector<int>{}};
}

// Along the last dimension. If it is `transposed`, its weight is [inputs, features].
Op Linear() {
  return {
      .name = "linear",
      .attributes = {"features", "transposed"},
      .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
        RETURN_IF_ERROR(CheckFloats(node, 1));
        RETURN_IF_ERROR(CheckRows(node.in[0]));
        ValueType out = node.in[0];
        const int64_t features = node.Int("features");
        const int64_t inputs = std::exchange(out.shape.back(), features);
        const Shape weight =
            node.Flag("transposed") ? Shape{inputs, features} : Shape{features, inputs};
        return Signature{{out}, {{"weight", weight}, {"bias", {features}, /*is_optional=*/true}}};
      },
      .gradient = ReadsInputIfTrained,
      .reference =
          [](Call& call) {
            const int64_t inputs = call.node.in[0].shape.back();
            const int64_t features = call.node.Int("features");
            const bool transposed = call.node.Flag("transposed");
            return call.Each([&](int64_t i) {
              const int64_t feature = i % features;
              const auto sum =
                  call.tape.Dot(inputs, &call.in[0][i / features * inputs], 1,
                                &call.Tensor("weight")[transposed ? feature : feature * inputs],
                                transposed ? features : 1);
              return call.Biased(sum, feature);
            });
          },
      .onnx =
          [](const OnnxCall& call) {
            std::string weight = call.Tensor("weight");
            if (!call.node.Flag("transposed")) weight = call.onnx.Op("Transpose", {weight});
            const std::string y = call.onnx.Op("MatMul", {call.in[0], weight});
            return call.node.Tensor("bias") ? call.onnx.Op("Add", {y, call.Tensor("bias")}) : y;
          },
      .examples =
          {{"OfRows", {{{2, 5, 7}}}, {{"features", 19}}, {"weight", "bias"}},
           {"Transposed", {{{7, 5}}}, {{"features", 19}, {"transposed", true}}, {"weight", "bias"}},
           {"TransposedInPanels",
            {{{3, 16}}},
            {{"features", 48}, {"transposed", true}},
            {"weight"}},
           {"TransposedAndFlat",
            {{{5}}},
            {{"features", 50}, {"transposed", true}},
            {"weight", "bias"}}},
      .fuses = Op::Fuses::kAdditionOrFunction,
      .multiply_adds =
          [](const GraphNode& node) { return node.in[0].size() * node.Int("features"); }};
}

Numbers Convolve(Call& call) {
  const auto [window, weight, bias, groups] = Convolution::Of(call.node);
  const Dims in = call.node.in[0].dims();
  const Dims out = call.node.out[0].dims();
  const int64_t depth = in.channels / groups;
  const int64_t taps = window.kernel[0] * window.kernel[1];
  return call.Each([&](int64_t i) {
    const Position at = Position::Of(i, out);
    Numbers terms;
    for (int64_t term = 0; term < depth * taps; ++term) {
      const auto along = [&](int axis, int64_t place, int64_t tap) {
        return place * window.stride[axis] - window.padding[axis] + tap * window.dilation[axis];
      };
      const Position from{at.example, at.channel / (out.channels / groups) * depth + term / taps,
                          along(0, at.row, term % taps / window.kernel[1]),
                          along(1, at.column, term % window.kernel[1])};
      if (from.row < 0 || from.row >= in.height || from.column < 0 || from.column >= in.width)
        continue;
      terms.push_back(call.tape.Times(call.in[0][from.InPyTorch(in)],
                                      call.tensors[weight][at.channel * depth * taps + term]));
    }
    return call.Biased(call.tape.Sum(terms), at.channel);
  });
}

absl::StatusOr<Signature> InferConv(const GraphNode& node, const ValueType& image) {
  const Window window = Window::Of(node);
  const int64_t inputs = image.shape[0];
  const int64_t groups = node.Int("groups", 1);
  ASSIGN_OR_RETURN(const Dims out, window.Slide(image, node.Int("channels")));
  RETURN_IF_ERROR(CheckSplits(inputs, "channel", groups, "groups"));
  RETURN_IF_ERROR(CheckSplits(out.channels, "channel", groups, "groups"));
  return Signature{{ValueType::Image(out)},
                   {{"weight", {out.channels, inputs / groups, window.kernel[0], window.kernel[1]}},
                    {"bias", {out.channels}, /*is_optional=*/true}}};
}

std::string ExportConv(const OnnxCall& call, const std::vector<std::string>& inputs) {
  const Window window = Window::Of(call.node);
  const auto [down, across] = window.padding;
  return call.onnx.Op("Conv", inputs,
                      {{"strides", Shape{window.stride[0], window.stride[1]}},
                       {"pads", Shape{down, across, down, across}},
                       {"dilations", Shape{window.dilation[0], window.dilation[1]}},
                       {"group", call.node.Int("groups", 1)}});
}

Op Conv() {
  return {.name = "conv",
          .attributes = {"channels", "kernel", "stride", "padding", "dilation", "groups"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            RETURN_IF_ERROR(CheckImage(node.in[0]));
            return InferConv(node, node.in[0]);
          },
          .gradient = ReadsInputIfTrained,
          .reference = Convolve,
          .onnx =
              [](const OnnxCall& call) {
                std::vector inputs = {call.in[0], call.Tensor("weight")};
                if (call.node.Tensor("bias")) inputs.push_back(call.Tensor("bias"));
                return ExportConv(call, inputs);
              },
          .fuses = Op::Fuses::kRelu,
          .can_share_tensors = false,  // Each keeps its filters' gradient in an order of its own.
          .multiply_adds =
              [](const GraphNode& node) {
                const Window window = Window::Of(node);
                return node.out[0].size() * node.in[0].shape[0] / node.Int("groups", 1) *
                       window.kernel[0] * window.kernel[1];
              }};
}

absl::StatusOr<Signature> InferConvolve(const GraphNode& node) {
  RETURN_IF_ERROR(CheckFloats(node, 2));
  RETURN_IF_ERROR(CheckRows(node.in[0], 4));
  const Shape& in = node.in[0].shape;
  ASSIGN_OR_RETURN(const Signature conv, InferConv(node, ValueType::Image({in[3], in[1], in[2]})));
  if (node.in[1] != ValueType{conv.tensors[0].shape})
    return InputError("needs filters of ", ShapeText(conv.tensors[0].shape));
  const Dims out = conv.outputs[0].dims();
  return Signature{{{{in[0], out.height, out.width, out.channels}}}};
}

Numbers ConvolveEachExample(Call& call) {
  const GraphNode conv = AsConv(call.node);
  const Batch images{.size = call.node.in[0].shape[0]};
  Numbers all;
  for (int64_t example = 0; example < call.batch.size; ++example) {
    const auto own = [&](size_t input) {
      const auto first = call.in[input].begin() + example * call.node.in[input].size();
      return Numbers(first, first + call.node.in[input].size());
    };
    const std::vector<Numbers> filters = {own(1)};
    Call inner{call.tape,  conv,   {reference::InPyTorch(own(0), conv.in[0])},
               filters,    images, call.training,
               call.result};
    std::ranges::copy(reference::InMemory(Convolve(inner), conv.out[0]), std::back_inserter(all));
  }
  return all;
}

// ONNX has one set of filters for a batch, so it takes the first example's.
std::string ExportConvolve(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const auto reshaped = [&](const std::string& value, Shape shape, size_t keep) {
    shape.erase(shape.begin(), shape.end() - static_cast<int64_t>(keep));
    shape.insert(shape.begin(), -1);
    return onnx.Op("Reshape", {value, onnx.Ints(shape)});
  };
  const std::string images = onnx.Op("Transpose", {reshaped(call.in[0], call.node.in[0].shape, 3)},
                                     {{"perm", Shape{0, 3, 1, 2}}});
  const std::string out = ExportConv(call, {images, onnx.Op("Gather", {call.in[1], onnx.Int(0)})});
  return reshaped(onnx.Op("Transpose", {out}, {{"perm", Shape{0, 2, 3, 1}}}),
                  call.node.out[0].shape, 4);
}

// A `conv` of [images, height, width, channels], whose filters are its second input. So they may be
// computed, or serve several nodes.
Op ConvolveByValue() {
  return {.name = "convolve",
          .attributes = {"channels", "kernel", "stride", "padding", "dilation", "groups"},
          .infer = InferConvolve,
          .gradient = [](const GraphNode& /*node*/) { return GradientRule{.inputs = {0, 1}}; },
          .reference = ConvolveEachExample,
          .onnx = ExportConvolve,
          .multiply_adds =
              [](const GraphNode& node) {
                return node.out[0].size() * node.in[1].size() / node.Int("channels");
              }};
}

// [..., rows, depth] times [..., depth, columns]; or if `transposed`, times [..., columns, depth].
Op MatMul() {
  return {
      .name = "matmul",
      .attributes = {"transposed"},
      .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
        RETURN_IF_ERROR(CheckFloats(node, 2));
        const size_t rank = std::max<size_t>(node.in[0].rank(), 2);
        for (const ValueType& in : node.in) RETURN_IF_ERROR(CheckRows(in, rank));
        Shape out = node.in[0].shape;
        Shape right = node.in[1].shape;
        if (node.Flag("transposed")) std::swap(right[rank - 2], right[rank - 1]);
        if (out.back() != right[rank - 2] || !std::equal(out.begin(), out.end() - 2, right.begin()))
          return InputError("cannot multiply ", ShapeText(out), " by ", ShapeText(right));
        out.back() = right.back();
        return Signature{{{out}}};
      },
      .gradient = [](const GraphNode& /*node*/) { return GradientRule{.inputs = {0, 1}}; },
      .reference =
          [](Call& call) {
            const int64_t depth = call.node.in[0].shape.back();
            const int64_t rows = call.node.out[0].shape.end()[-2];
            const int64_t columns = call.node.out[0].shape.back();
            const bool transposed = call.node.Flag("transposed");
            return call.Each([&](int64_t i) {
              const int64_t right =
                  i / columns / rows * depth * columns + i % columns * (transposed ? depth : 1);
              return call.tape.Dot(depth, &call.in[0][i / columns * depth], 1, &call.in[1][right],
                                   transposed ? 1 : columns);
            });
          },
      .onnx =
          [](const OnnxCall& call) {
            return call.onnx.Op(
                "Einsum", call.in,
                {{"equation",
                  call.node.Flag("transposed") ? "...ik,...jk->...ij" : "...ik,...kj->...ij"}});
          },
      .examples = {{"OfSeveralMatrices", {{{2, 7, 5}}, {{2, 5, 19}}}},
                   {"Transposed", {{{3, 17}}, {{18, 17}}}, {{"transposed", true}}}},
      .multiply_adds =
          [](const GraphNode& node) { return node.out[0].size() * node.in[0].shape.back(); }};
}

}  // namespace

std::vector<Op> ProductOps() { return {Linear(), Conv(), ConvolveByValue(), MatMul()}; }

}  // namespace tally
