// Attention, and the rotary positions that go before it.

#include <limits>

#include "common/base/text.h"
#include "model/ops/catalog.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;
using reference::Number;
using reference::Numbers;

absl::StatusOr<Signature> InferAttention(const GraphNode& node) {
  const bool is_packed = node.Flag("packed");
  std::vector elements(is_packed ? 1 : 3, ScalarType::kFloat);
  const size_t operands = elements.size();
  if (node.in.size() > operands) elements.push_back(ScalarType::kBool);
  RETURN_IF_ERROR(CheckInputs(node, elements));
  for (size_t i = 0; i < operands; ++i) RETURN_IF_ERROR(CheckRows(node.in[i], 2));
  const int64_t heads = node.Int("heads");
  const int64_t kv_heads = node.Int("kv_heads", heads);
  if (heads < 1 || heads > node.in[0].shape[1]) return InputError("cannot have ", heads, " heads");
  RETURN_IF_ERROR(CheckSplits(heads, "head", kv_heads, "kv_heads"));
  RETURN_IF_ERROR(CheckSplits(node.in[0].shape[1], "feature",
                              is_packed ? heads + 2 * kv_heads : heads, "heads"));
  const AttentionShape shape = AttentionShapeOf(node);
  for (size_t i = 1; i < operands; ++i) {
    if (node.in[i].shape != Shape{shape.keys, shape.k.row})
      return InputError("needs keys and values of ", ShapeText({shape.keys, shape.k.row}));
  }
  const Shape& mask = node.in.back().shape;
  if (shape.mask_size > 0 && mask != Shape{shape.keys} && mask != Shape{shape.queries, shape.keys})
    return InputError("needs a mask of [keys] or [queries, keys], not ", ShapeText(mask));
  return Signature{{{{shape.queries, shape.out().row}}}};
}

// One head's output for one query.
Numbers AttendOnce(Call& call, const AttentionShape& shape, int64_t example, int64_t query,
                   int64_t head) {
  reference::Tape& tape = call.tape;
  const auto row = [&](AttentionShape::Operand operand, int64_t position, int64_t own_head) {
    return &call.in[operand.input][example * call.node.in[operand.input].size() +
                                   position * operand.row + operand.offset +
                                   own_head * shape.width];
  };
  std::vector<int64_t> seen;
  Numbers scores;
  for (int64_t key = 0; key < shape.keys; ++key) {
    const int64_t in_mask = example * shape.mask_size + query * shape.mask_row + key;
    if (shape.is_causal && key > query) continue;
    if (shape.mask_size > 0 && tape[call.in.back()[in_mask]] == 0) continue;
    seen.push_back(key);
    const Number product = tape.Dot(shape.width, row(shape.q, query, head), 1,
                                    row(shape.k, key, head / shape.group()), 1);
    scores.push_back(tape.Sum({product}, 1 / std::sqrt(static_cast<double>(shape.width))));
  }
  Numbers shares = tape.Softmax(scores);
  const Dropout dropout = DropoutOf(call.node);
  for (size_t i = 0; call.training && dropout.rate > 0 && i < seen.size(); ++i) {
    const bool keeps =
        dropout.Keeps(dropout.Draws(call.training->step.value(), call.training->index),
                      shape.PositionOf(example, head, query, seen[i]));
    shares[i] = tape.Sum({shares[i]}, keeps ? 1 / (1.0 - dropout.rate) : 0);
  }
  Numbers outputs(shape.width);
  Numbers values(seen.size());
  for (int64_t feature = 0; feature < shape.width; ++feature) {
    for (size_t i = 0; i < seen.size(); ++i)
      values[i] = row(shape.v, seen[i], head / shape.group())[feature];
    outputs[feature] = tape.Dot(std::ssize(seen), shares.data(), 1, values.data(), 1);
  }
  return outputs;
}

Numbers Attend(Call& call) {
  const AttentionShape shape = AttentionShapeOf(call.node);
  Numbers all;
  for (int64_t i = 0; i < call.batch.size * shape.queries * shape.heads; ++i) {
    const int64_t row = i / shape.heads;
    const Numbers own =
        AttendOnce(call, shape, row / shape.queries, row % shape.queries, i % shape.heads);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

// Which keys each query sees, in a shape that broadcasts over the scores; or nothing if it is all.
std::string ExportSeen(const OnnxCall& call, const AttentionShape& shape) {
  OnnxWriter& onnx = call.onnx;
  std::string seen;
  if (shape.is_causal) {
    const auto upto = [&](int64_t end) {
      return onnx.Op("Range", {onnx.Int(0), onnx.Int(end), onnx.Int(1)});
    };
    const std::string queries = onnx.Op("Unsqueeze", {upto(shape.queries), onnx.Ints({1})});
    seen = onnx.Op("LessOrEqual", {upto(shape.keys), queries});
  }
  if (shape.mask_size == 0) return seen;
  const std::string mask = onnx.Reshape(call.in.back(), {1, 1, -1, shape.keys});
  return seen.empty() ? mask : onnx.Op("And", {seen, mask});
}

std::string ExportAttention(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const AttentionShape shape = AttentionShapeOf(call.node);
  // From [batch, position, kv head, head of its group, width].
  const auto by_head = [&](AttentionShape::Operand operand, int64_t group, const Shape& order) {
    const std::string own = onnx.Slice(call.in[operand.input], 2, operand.offset,
                                       operand.offset + shape.kv_heads * group * shape.width);
    return onnx.Op("Transpose", {onnx.Reshape(own, {0, shape.kv_heads, group, shape.width})},
                   {{"perm", order}});
  };
  const std::string products = onnx.Op("MatMul", {by_head(shape.q, shape.group(), {0, 2, 3, 1, 4}),
                                                  by_head(shape.k, 1, {0, 2, 3, 4, 1})});
  std::string scores = onnx.Op("Mul", {products, onnx.Float(shape.scale())});
  const std::string seen = ExportSeen(call, shape);
  if (!seen.empty())
    scores = onnx.Op("Where", {seen, scores, onnx.Float(std::numeric_limits<float>::lowest())});
  std::string shares = onnx.Op("Softmax", {scores});
  if (shape.mask_size > 0) shares = onnx.Op("Where", {seen, shares, onnx.Float(0)});
  const std::string heads = onnx.Op("MatMul", {shares, by_head(shape.v, 1, {0, 2, 3, 1, 4})});
  return onnx.Reshape(onnx.Op("Transpose", {heads}, {{"perm", Shape{0, 3, 1, 2, 4}}}),
                      call.node.out[0].shape);
}

// PyTorch's scaled_dot_product_attention, on [positions, heads * width]. It takes queries, keys and
// values, or all three side by side in one `packed` input; and then perhaps a mask of the keys that
// may be seen. A query that sees none gives zeros. Backward works the scores out again.
Op Attention() {
  const ValueType packed{{37, 30}};
  return {
      .name = "attention",
      .attributes = {"heads", "kv_heads", "packed", "causal", "rate", "seed", "layer"},
      .infer = InferAttention,
      .gradient =
          [](const GraphNode& node) {
            GradientRule rule;
            for (int i = 0; i < std::ssize(node.in); ++i) rule.inputs.push_back(i);
            return rule;
          },
      .reference = Attend,
      .onnx = ExportAttention,
      .examples =
          {{"PackedAndCausal", {packed}, {{"heads", 2}, {"packed", true}, {"causal", true}}},
           {"OfOneToken", {{{1, 9}}}, {{"heads", 1}, {"packed", true}, {"causal", true}}},
           {"InManyTiles", {{{131, 6}}}, {{"heads", 1}, {"packed", true}, {"causal", true}}},
           {"WithGroupedHeads", {{{5, 68}}, {{7, 34}}, {{7, 34}}}, {{"heads", 4}, {"kv_heads", 2}}},
           {"WithDropout",
            {{{34, 12}}},
            {{"heads", 2}, {"kv_heads", 1}, {"packed", true}, {"rate", 0.3}, {"layer", 4}}},
           {"WithPaddedKeys",
            {{{4, 48}}, {{4}, ScalarType::kBool}},
            {{"heads", 1}, {"packed", true}, {"causal", true}}},
           {"WithAMaskForEachQuery",
            {{{35, 6}}, {{3, 6}}, {{3, 6}}, {{35, 3}, ScalarType::kBool}},
            {{"heads", 2}}}},
      // The pairs that a causal one leaves out do not count.
      .multiply_adds =
          [](const GraphNode& node) {
            const AttentionShape shape = AttentionShapeOf(node);
            int64_t pairs = 0;
            for (int64_t query = 0; query < shape.queries; ++query)
              pairs += shape.KeysBefore(query + 1);
            return 2 * pairs * shape.heads * shape.width;
          }};
}

Numbers Rotate(Call& call) {
  const auto [row, positions, one] = call.node.in[0].dims();
  const int64_t half = row / call.node.Int("heads") / 2;
  return call.Each([&](int64_t i) {
    const double exponent = static_cast<double>(i % half) / static_cast<double>(half);
    const double angle =
        static_cast<double>(i / row % positions) / std::pow(call.node.Real("theta"), exponent);
    const bool is_first = i / half % 2 == 0;
    const Number partner = call.in[0][is_first ? i + half : i - half];
    return call.tape.Sum({call.tape.Sum({call.in[0][i]}, std::cos(angle)),
                          call.tape.Sum({partner}, is_first ? -std::sin(angle) : std::sin(angle))});
  });
}

std::string ExportRotary(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const Shape& shape = call.node.in[0].shape;
  const int64_t heads = call.node.Int("heads");
  const int64_t half = shape[1] / heads / 2;
  const std::string table = onnx.Floats({shape[0], 1, 2 * half}, RotationsOf(call.node));
  const std::string x = onnx.Reshape(call.in[0], {shape[0], heads, 2 * half});
  const auto times = [&](int64_t of_x, int64_t of_table) {
    return onnx.Op("Mul", {onnx.Slice(x, -1, of_x * half, (of_x + 1) * half),
                           onnx.Slice(table, -1, of_table * half, (of_table + 1) * half)});
  };
  const std::string first = onnx.Op("Sub", {times(0, 0), times(1, 1)});
  const std::string second = onnx.Op("Add", {times(1, 0), times(0, 1)});
  return onnx.Reshape(onnx.Op("Concat", {first, second}, {{"axis", -1}}), shape);
}

// Turns feature i of each head's first half, with feature i of its second, by an angle that grows
// with the position. It takes [positions, heads * width].
Op Rotary() {
  return {.name = "rotary",
          .attributes = {"heads", "theta"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            RETURN_IF_ERROR(CheckRows(node.in[0], 2));
            const int64_t row = node.in[0].shape[1];
            RETURN_IF_ERROR(CheckSplits(row, "feature", node.Int("heads"), "heads"));
            if (row / node.Int("heads") % 2 != 0 || !(node.Real("theta") > 0))
              return InputError("needs heads of an even width, and a theta above 0");
            return Signature{{node.in[0]}};
          },
          .gradient =
              [](const GraphNode& /*node*/) {
                return GradientRule{.in_place = true, .gradient_in_place = 0};
              },
          .reference = Rotate,
          .onnx = ExportRotary,
          .examples = {{"OfThreeHeads", {{{7, 54}}}, {{"heads", 3}, {"theta", 100.0}}}}};
}

}  // namespace

std::vector<Op> AttentionOps() { return {Attention(), Rotary()}; }

}  // namespace tally
