// Ops that scale numbers by what their neighbours add up to.

#include <algorithm>
#include <tuple>

#include "common/base/text.h"
#include "model/ops/catalog.h"

namespace tally {
namespace {

using reference::Call;
using reference::Number;
using reference::Numbers;

GradientRule ReadsInput(const GraphNode& /*node*/) {
  return {.inputs = {0}, .gradient_in_place = 0};
}

absl::Status CheckChannelsFirst(const GraphNode& node) {
  RETURN_IF_ERROR(CheckFloats(node, 1));
  return node.in[0].is_image ? absl::OkStatus() : CheckRows(node.in[0], 1);
}

int64_t ChannelOf(const Call& call, int64_t i) {
  return reference::Position::Of(i, call.node.in[0].dims()).channel;
}

// Each run of `size` numbers by its own moments. Unless it is `centered`, the mean counts as 0.
Numbers StandardizeRuns(Call& call, int64_t size, bool centered) {
  Numbers normal;
  for (auto first = call.in[0].begin(); first != call.in[0].end(); first += size) {
    auto [mean, variance] = call.tape.Moments({first, first + size});
    if (!centered) {
      variance = call.tape.Sum({variance, call.tape.Times(mean, mean)});
      mean = call.tape.Make(0);
    }
    for (int64_t i = 0; i < size; ++i)
      normal.push_back(call.tape.Standardize(first[i], mean, variance, call.node.Float("eps")));
  }
  return normal;
}

// The same along the last dimension.
std::string ExportStandardized(const OnnxCall& call, const std::string& x, int64_t size,
                               bool centered) {
  OnnxWriter& onnx = call.onnx;
  const float eps = call.node.Float("eps");
  if (centered) {
    return onnx.Op("LayerNormalization", {x, onnx.Floats({size}, std::vector(size, 1.0F))},
                   {{"epsilon", eps}});
  }
  const std::string square = onnx.Op("ReduceMean", {onnx.Op("Mul", {x, x}), onnx.Ints({-1})});
  return onnx.Op("Div", {x, onnx.Op("Sqrt", {onnx.Op("Add", {square, onnx.Float(eps)})})});
}

Numbers NormalizeBatch(Call& call) {
  const Dims dims = call.node.in[0].dims();
  Numbers mean = call.Tensor("running_mean");
  Numbers variance = call.Tensor("running_var");
  if (call.training && call.node.trains) {
    std::vector<Numbers> by_channel(dims.channels);
    for (int64_t i = 0; i < std::ssize(call.in[0]); ++i)
      by_channel[ChannelOf(call, i)].push_back(call.in[0][i]);
    const auto examples = static_cast<double>(call.batch.size);
    const double count = examples * static_cast<double>(dims.pixels());
    const auto result = [&](std::string_view role) -> std::vector<double>& {
      return call.result.gradients[call.node.Tensor(role).value()];
    };
    for (int64_t c = 0; c < dims.channels; ++c) {
      std::tie(mean[c], variance[c]) = call.tape.Moments(by_channel[c]);
      result("running_mean")[c] = examples * call.tape[mean[c]];
      result("running_var")[c] = examples * call.tape[variance[c]] * count / (count - 1);
    }
    for (const char* role : {"running_mean", "running_var", "num_batches_tracked"}) {
      if (count == 1) result(role).clear();
    }
  }
  return call.Each([&](int64_t i) {
    const int64_t c = ChannelOf(call, i);
    return call.Affine(
        call.tape.Standardize(call.in[0][i], mean[c], variance[c], call.node.Float("eps")), c);
  });
}

// One that does not train is frozen: it acts as in evaluation.
Op BatchNorm() {
  return {.name = "batch_norm",
          .attributes = {"eps"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckChannelsFirst(node));
            const Shape channels{node.in[0].shape[0]};
            return Signature{{node.in[0]},
                             {{"weight", channels},
                              {"bias", channels},
                              {"running_mean", channels},
                              {"running_var", channels},
                              {"num_batches_tracked", {}}}};
          },
          .gradient = ReadsInput,
          .reference = NormalizeBatch,
          .onnx =
              [](const OnnxCall& call) {
                return call.onnx.Op("BatchNormalization",
                                    {call.in[0], call.Tensor("weight"), call.Tensor("bias"),
                                     call.Tensor("running_mean"), call.Tensor("running_var")},
                                    {{"epsilon", call.node.Real("eps")}});
              },
          .fuses = Op::Fuses::kAdditionThenRelu,
          .can_share_tensors = false,
          // Over a single value there is no variance to learn from.
          .absent = [](const GraphNode& node, int64_t examples) -> std::vector<int> {
            if (!node.trains || examples * node.in[0].dims().pixels() > 1) return {};
            return {node.tensors.at("running_mean"), node.tensors.at("running_var"),
                    node.tensors.at("num_batches_tracked")};
          }};
}

// Instance norm too. It has both tensors or neither; they may be `stored` in another shape.
Op GroupNorm() {
  return {
      .name = "group_norm",
      .attributes = {"groups", "eps", "stored"},
      .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
        RETURN_IF_ERROR(CheckChannelsFirst(node));
        const ValueType& in = node.in[0];
        RETURN_IF_ERROR(CheckSplits(in.shape[0], "channel", node.Int("groups"), "groups"));
        if (in.size() == node.Int("groups")) {
          return InputError("would normalise each value of ", ShapeText(in.shape),
                            " alone, and so lose it; remove the layer, or use fewer groups");
        }
        const Shape stored = node.Ints("stored").empty() ? Shape{in.shape[0]} : node.Ints("stored");
        if (Elements(stored) != in.shape[0]) return InputError("needs a weight for each channel");
        const bool is_optional = node.message.tensors().empty();
        return Signature{{in}, {{"weight", stored, is_optional}, {"bias", stored, is_optional}}};
      },
      .gradient = ReadsInput,
      .reference =
          [](Call& call) {
            const Numbers normal = StandardizeRuns(
                call, call.node.in[0].size() / call.node.Int("groups"), /*centered=*/true);
            return call.Each([&](int64_t i) { return call.Affine(normal[i], ChannelOf(call, i)); });
          },
      .onnx =
          [](const OnnxCall& call) {
            const ValueType& in = call.node.in[0];
            const int64_t groups = call.node.Int("groups");
            const int64_t size = in.size() / groups;
            const std::string normal = ExportStandardized(
                call, call.onnx.Reshape(call.in[0], {groups, size}), size, /*centered=*/true);
            return call.Affine(call.onnx.Reshape(normal, in.shape),
                               in.is_image ? Shape{-1, 1, 1} : Shape{-1});
          }};
}

// Along the last dimension. With `rms`, it is RMS norm.
Op LayerNorm() {
  return {
      .name = "layer_norm",
      .attributes = {"eps", "rms"},
      .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
        RETURN_IF_ERROR(CheckFloats(node, 1));
        RETURN_IF_ERROR(CheckRows(node.in[0]));
        const Shape width{node.in[0].shape.back()};
        return Signature{{node.in[0]}, {{"weight", width}, {"bias", width, /*is_optional=*/true}}};
      },
      .gradient = ReadsInput,
      .reference =
          [](Call& call) {
            const int64_t width = call.node.in[0].shape.back();
            const Numbers normal = StandardizeRuns(call, width, !call.node.Flag("rms"));
            return call.Each([&](int64_t i) { return call.Affine(normal[i], i % width); });
          },
      .onnx =
          [](const OnnxCall& call) {
            return call.Affine(ExportStandardized(call, call.in[0], call.node.in[0].shape.back(),
                                                  !call.node.Flag("rms")),
                               {-1});
          },
      .examples = {{"OfRows", {{{5, 37}}}, {{"eps", 1e-5}}, {"weight", "bias"}},
                   {"OfALongRow", {{{296}}}, {{"eps", 0.01}}, {"weight"}},
                   {"Rms", {{{3, 21}}}, {{"eps", 1e-6}, {"rms", true}}, {"weight"}}}};
}

// Along the last dimension.
Op Softmax() {
  return {.name = "softmax",
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            RETURN_IF_ERROR(CheckRows(node.in[0]));
            return Signature{{node.in[0]}};
          },
          .gradient =
              [](const GraphNode& /*node*/) {
                return GradientRule{.outputs = {0}, .in_place = true, .gradient_in_place = 0};
              },
          .reference =
              [](Call& call) {
                const int64_t width = call.node.in[0].shape.back();
                Numbers shares = call.in[0];
                for (auto row = shares.begin(); row != shares.end(); row += width)
                  std::ranges::copy(call.tape.Softmax({row, row + width}), row);
                return shares;
              },
          .onnx = [](const OnnxCall& call) { return call.onnx.Op("Softmax", call.in); },
          .examples = {{"OfRows", {{{2, 3, 5}}}}, {"OfALongRow", {{{301}}}}}};
}

}  // namespace

std::vector<Op> NormOps() { return {BatchNorm(), GroupNorm(), LayerNorm(), Softmax()}; }

}  // namespace tally
