// The ops that bring the batch and the weights into a graph.

#include "common/base/text.h"
#include "model/ops/catalog.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;

std::string AsGiven(const OnnxCall& call) { return call.in[0]; }

// The batch's `inputs`. A shape of three numbers is an image's.
Op Input() {
  return {.name = "input",
          .attributes = {"shape"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 0));
            const Shape shape = node.Ints("shape");
            return Signature{{{shape, ScalarType::kFloat, shape.size() == 3}}};
          },
          .reference =
              [](Call& call) {
                return call.Each(
                    [&](int64_t i) { return call.tape.Make(call.batch.inputs[call.InMemory(i)]); });
              },
          .onnx = AsGiven};
}

// The batch's `tokens`, each below `vocabulary`. If they are `padded`, some may be negative.
Op Tokens() {
  return {.name = "tokens",
          .attributes = {"shape", "vocabulary", "padded"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 0));
            if (node.Int("vocabulary") < 1) return InputError("needs a vocabulary");
            return Signature{{{node.Ints("shape"), ScalarType::kInt64}}};
          },
          .reference =
              [](Call& call) {
                return call.Each([&](int64_t i) {
                  return call.tape.Make(static_cast<double>(call.batch.tokens[i]));
                });
              },
          .onnx = AsGiven};
}

// Some of the batch's `rows`, which the worker has looked up in embedding tables, and to which it
// takes their gradient back. The nodes before it have `offset` floats for each example.
Op LookedUpRows() {
  return {.name = "rows",
          .attributes = {"shape", "offset"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 0));
            if (node.has_shapes() || !Range{0, kMaxValueSize}.Contains(node.Int("offset")))
              return InputError("has no place in the batch");
            return Signature{{{node.Ints("shape")}}};
          },
          .reference =
              [](Call& call) {
                const int64_t first = call.batch.size * call.node.Int("offset");
                call.result.rows.resize(call.batch.rows.size());
                return call.Each([&](int64_t i) {
                  return call.result.rows[first + i] = call.tape.Make(call.batch.rows[first + i]);
                });
              },
          .onnx = AsGiven,
          .is_trained = true};
}

// True for a token, and false for padding.
Op IsToken() {
  return {.name = "is_token",
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckInputs(node, {ScalarType::kInt64}));
            return Signature{{node.in[0].Of(ScalarType::kBool)}};
          },
          .reference =
              [](Call& call) {
                return call.Each([&](int64_t i) {
                  return call.tape.Make(call.tape[call.in[0][i]] >= 0 ? 1 : 0);
                });
              },
          .onnx =
              [](const OnnxCall& call) {
                return call.onnx.Op("GreaterOrEqual", {call.in[0], call.onnx.Int(0)});
              }};
}

// Each token's row of a table. Padding gives zeros, as does a token past the table's end.
Op Embedding() {
  return {.name = "embedding",
          .attributes = {"rows", "features"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckInputs(node, {ScalarType::kInt64}));
            Shape shape = node.in[0].shape;
            shape.push_back(node.Int("features"));
            return Signature{{{shape}}, {{"weight", {node.Int("rows"), shape.back()}}}};
          },
          .gradient = [](const GraphNode& /*node*/) { return GradientRule{.inputs = {0}}; },
          .reference =
              [](Call& call) {
                const int64_t features = call.node.Int("features");
                return call.Each([&](int64_t i) {
                  const auto token = static_cast<int64_t>(call.tape[call.in[0][i / features]]);
                  return token < 0 || token >= call.node.Int("rows")
                             ? call.tape.Make(0)
                             : call.Tensor("weight")[token * features + i % features];
                });
              },
          .onnx =
              [](const OnnxCall& call) {
                OnnxWriter& onnx = call.onnx;
                const std::string rows = onnx.Op("Gather", {call.Tensor("weight"), call.in[0]});
                const std::string tokens = onnx.Op("Unsqueeze", {call.in[0], onnx.Ints({-1})});
                return onnx.Op("Where",
                               {onnx.Op("Less", {tokens, onnx.Int(0)}), onnx.Float(0), rows});
              },
          .examples = {{"OfTokensThatRecur",
                        {{{9}, ScalarType::kInt64}},
                        {{"rows", 11}, {"features", 19}},
                        {"weight"}},
                       {"OfWideRows",
                        {{{2, 2}, ScalarType::kInt64}},
                        {{"rows", 40}, {"features", 264}},
                        {"weight"}}}};
}

// The start of a tensor of shape `stored`, for each example.
Op Parameter() {
  return {
      .name = "parameter",
      .attributes = {"shape", "stored"},
      .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
        const Shape shape = node.Ints("shape");
        const Shape stored = node.Ints("stored");
        RETURN_IF_ERROR(CheckFloats(node, 0));
        if (Elements(shape) > Elements(stored))
          return InputError("cannot take ", ShapeText(shape), " from ", ShapeText(stored));
        return Signature{{{shape}}, {{"weight", stored}}};
      },
      .reference =
          [](Call& call) {
            return call.Each(
                [&](int64_t i) { return call.Tensor("weight")[i % call.node.out[0].size()]; });
          },
      .onnx =
          [](const OnnxCall& call) {
            OnnxWriter& onnx = call.onnx;
            const ValueType& out = call.node.out[0];
            const std::string flat =
                onnx.Op("Reshape", {call.Tensor("weight"), onnx.Ints({1, -1})});
            return call.ForEachExample(onnx.Reshape(onnx.Slice(flat, 1, 0, out.size()), out.shape));
          },
      .examples = {{"InPart", {}, {{"shape", Shape{3, 7}}, {"stored", Shape{5, 7}}}, {"weight"}}}};
}

absl::StatusOr<Signature> InferConstant(const GraphNode& node) {
  RETURN_IF_ERROR(CheckFloats(node, 0));
  const std::optional<ScalarType> element = ElementOf(node);
  const std::string_view data = node.Data("data");
  if (!element || std::ssize(data) % BytesOf(*element) != 0 || node.examples() != 1 ||
      (element == ScalarType::kBool &&
       data.find_first_not_of(std::string_view("\0\1", 2)) != std::string_view::npos)) {
    return InputError("has data that are not of its type");
  }
  return Signature{{{{std::ssize(data) / BytesOf(*element)}, *element}}};
}

// The same flat, little-endian `data` for each example.
Op ConstantData() {
  return {.name = "constant",
          .attributes = {"element", "data"},
          .infer = InferConstant,
          .reference =
              [](Call& call) {
                const ValueType& out = call.node.out[0];
                std::string data(call.node.Data("data"));
                const Scalars scalars{data.data(), out.element};
                return call.Each(
                    [&](int64_t i) { return call.tape.Make(scalars.Get<double>(i % out.size())); });
              },
          .onnx =
              [](const OnnxCall& call) {
                const ValueType& out = call.node.out[0];
                return call.ForEachExample(
                    call.onnx.Bytes(out.element, out.shape, call.node.Data("data")));
              }};
}

// So many numbers from 0 up to 1, drawn as dropout's are. In evaluation each is one half.
Op Draw() {
  return {.name = "random",
          .attributes = {"size", "seed", "layer"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 0));
            return Signature{{{{node.Int("size")}}}};
          },
          .reference =
              [](Call& call) {
                const reference::Slice slice = call.training.value_or(reference::Slice());
                const Random draws = DropoutOf(call.node).Draws(slice.step.value(), slice.index);
                return call.Each([&](int64_t i) {
                  return call.tape.Make(call.training ? draws.Uniform(i) : 0.5);
                });
              },
          .onnx = [](const OnnxCall& call) { return call.ForEachExample(call.onnx.Float(0.5F)); }};
}

}  // namespace

std::vector<Op> InputOps() {
  return {Input(),     Tokens(),    LookedUpRows(), IsToken(),
          Embedding(), Parameter(), ConstantData(), Draw()};
}

}  // namespace tally
