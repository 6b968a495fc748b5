// Ops that move numbers and compute none.

#include <algorithm>
#include <iterator>

#include "common/base/text.h"
#include "model/ops/catalog.h"

namespace tally {
namespace {

using reference::Call;

GradientRule InPlace(const GraphNode& /*node*/) {
  return {.in_place = true, .gradient_in_place = 0};
}

// As in PyTorch, so that weights carry over. To or from an `image`, the numbers change places.
Op Reshape() {
  return {.name = "reshape",
          .attributes = {"shape", "image"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            const ValueType& in = node.in[0];
            const ValueType out{node.Ints("shape"), ScalarType::kFloat, node.Flag("image")};
            if (out.size() != in.size() || (out.is_image && (in.is_image || out.rank() != 3)))
              return InputError("cannot make ", ShapeText(out.shape), " of ", ShapeText(in.shape));
            return Signature{{out}};
          },
          .gradient =
              [](const GraphNode& node) {
                return node.in[0].is_image || node.out[0].is_image ? GradientRule() : InPlace(node);
              },
          .reference = [](Call& call) { return call.in[0]; },
          .onnx =
              [](const OnnxCall& call) {
                return call.onnx.Reshape(call.in[0], call.node.out[0].shape);
              }};
}

// An image as [pixels, channels], which is how it lies already.
Op PixelRows() {
  return {.name = "pixel_rows",
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            RETURN_IF_ERROR(CheckImage(node.in[0]));
            const Dims in = node.in[0].dims();
            return Signature{{{{in.pixels(), in.channels}}}};
          },
          .gradient = InPlace,
          .reference = [](Call& call) { return reference::InMemory(call.in[0], call.node.in[0]); },
          .onnx =
              [](const OnnxCall& call) {
                const Dims in = call.node.in[0].dims();
                return call.onnx.Op("Transpose",
                                    {call.onnx.Reshape(call.in[0], {in.channels, in.pixels()})},
                                    {{"perm", Shape{0, 2, 1}}});
              },
          .examples = {{"OfAnImage", {ValueType::Image({3, 2, 5})}}}};
}

absl::StatusOr<Signature> InferConcat(const GraphNode& node) {
  if (node.in.empty()) return InputError("needs inputs");
  ValueType out = node.in[0];
  if (out.element != ScalarType::kInt64) RETURN_IF_ERROR(CheckFloats(node, node.in.size()));
  out.shape[0] = 0;
  for (const ValueType& in : node.in) {
    RETURN_IF_ERROR(CheckRows(in, 2));
    if (in.shape[1] != out.shape[1] || in.element != out.element)
      return InputError("cannot join ", ShapeText(node.in[0].shape), " and ", ShapeText(in.shape));
    out.shape[0] += in.shape[0];
  }
  return Signature{{out}};
}

// The rows of one input after those of another. They are all of floats, or all of int64s.
Op Concat() {
  const ValueType integers{{2, 3}, ScalarType::kInt64};
  return {
      .name = "concat",
      .infer = InferConcat,
      .reference =
          [](Call& call) {
            reference::Numbers joined;
            for (int64_t example = 0; example < call.batch.size; ++example) {
              for (size_t i = 0; i < call.in.size(); ++i) {
                const int64_t size = call.node.in[i].size();
                std::copy_n(&call.in[i][example * size], size, std::back_inserter(joined));
              }
            }
            return joined;
          },
      .onnx = [](const OnnxCall& call) { return call.onnx.Op("Concat", call.in, {{"axis", 1}}); },
      .examples = {{"OfRows", {{{1, 7}}, {{4, 7}}, {{2, 7}}}},
                   {"OfIntegers", {integers, integers}}}};
}

reference::Numbers SelectRow(Call& call) {
  const auto [width, rows, one] = call.node.in[0].dims();
  return call.Each([&](int64_t i) {
    const int64_t first = i / width * rows;
    int64_t row = call.node.Int("row");
    for (int64_t later = row; call.in.size() == 2 && later < rows; ++later) {
      if (call.tape[call.in[1][first + later]] != 0) row = later;
    }
    return call.in[0][(first + row) * width + i % width];
  });
}

std::string ExportSelect(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const std::string least = onnx.Int(call.node.Int("row"));
  if (call.in.size() == 1) return onnx.Op("Gather", {call.in[0], least}, {{"axis", 1}});
  const std::string rows =
      onnx.Op("Range", {onnx.Int(0), onnx.Int(call.node.in[0].shape[0]), onnx.Int(1)});
  const std::string marked = onnx.Op("Where", {call.in[1], rows, least});
  const std::string last = onnx.Op("Max", {onnx.Op("ReduceMax", {marked, onnx.Ints({1})}), least});
  return onnx.Op("GatherND", {call.in[0], last}, {{"batch_dims", 1}});
}

// One `row`. A second input marks some rows; the last of those is taken, if it comes later.
Op Select() {
  return {.name = "select",
          .attributes = {"row"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            const bool has_marks = node.in.size() == 2;
            RETURN_IF_ERROR(has_marks ? CheckInputs(node, {ScalarType::kFloat, ScalarType::kBool})
                                      : CheckFloats(node, 1));
            RETURN_IF_ERROR(CheckRows(node.in[0], 2));
            const Shape& in = node.in[0].shape;
            if (node.Int("row") < 0 || node.Int("row") >= in[0] ||
                (has_marks && node.in[1].shape != Shape{in[0]})) {
              return InputError("finds no such row in ", ShapeText(in));
            }
            return Signature{{{{in[1]}}}};
          },
          .gradient =
              [](const GraphNode& node) {
                return node.in.size() == 2 ? GradientRule{.inputs = {1}} : GradientRule();
              },
          .reference = SelectRow,
          .onnx = ExportSelect,
          .examples = {{"AGivenRow", {{{4, 7}}}, {{"row", 2}}},
                       {"TheLastMarkedRow", {{{3, 7}}, {{3}, ScalarType::kBool}}}}};
}

}  // namespace

std::vector<Op> MoveOps() { return {Reshape(), PixelRows(), Concat(), Select()}; }

}  // namespace tally
