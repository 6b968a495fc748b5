// Ops that work along the middle dimension of [outer, length, inner].

#include <algorithm>

#include "common/base/text.h"
#include "model/ops/catalog.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;
using reference::Number;
using reference::Numbers;
using Kind = Reduction::Kind;

absl::StatusOr<Signature> InferReduce(const GraphNode& node) {
  const std::optional<Kind> kind = Reduction::Named(node.Text("function"));
  if (!kind) return InputError("has no such function as ", Quoted(node.Text("function")));
  const bool is_of_integers = node.in.size() == 1 && node.in[0].element == ScalarType::kInt64;
  if (!is_of_integers || kind == Kind::kLogSumExp) RETURN_IF_ERROR(CheckFloats(node, 1));
  RETURN_IF_ERROR(CheckRows(node.in[0], 3));
  ValueType out = node.in[0];
  if (kind == Kind::kLogSumExp && out.shape[2] != 1) return InputError("needs whole rows");
  if (kind != Kind::kCumulativeSum) out.shape[1] = 1;
  if (kind == Kind::kArgMax) out.element = ScalarType::kInt64;
  return Signature{{out}};
}

Numbers ReduceLines(Call& call) {
  reference::Tape& tape = call.tape;
  const auto [kind, lines, unused] = ReductionOf(call.node, call.batch.size, nullptr);
  Numbers out(call.batch.size * call.node.out[0].size());
  for (int64_t line = 0; line < lines.count(); ++line) {
    Numbers own;
    for (int64_t i = 0; i < lines.length; ++i) {
      const Number x = call.in[0][lines.At(line, i)];
      own.push_back(kind == Kind::kLogSumExp ? tape.Exp(x) : x);
      if (kind == Kind::kCumulativeSum) out[lines.At(line, i)] = tape.Sum(own);
    }
    const auto largest = std::ranges::max_element(own, {}, [&](Number x) { return tape[x]; });
    if (kind == Kind::kArgMax) out[line] = tape.Make(static_cast<double>(largest - own.begin()));
    if (kind == Kind::kSum) out[line] = tape.Sum(own);
    if (kind == Kind::kLogSumExp) out[line] = tape.Log(tape.Sum(own));
  }
  return out;
}

std::string ExportReduce(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const Kind kind = ReductionOf(call.node, 1, nullptr).kind;
  if (kind == Kind::kArgMax) return onnx.Op("ArgMax", call.in, {{"axis", 2}});
  if (kind == Kind::kCumulativeSum) return onnx.Op("CumSum", {call.in[0], onnx.Int(2)});
  return onnx.Op(kind == Kind::kSum ? "ReduceSum" : "ReduceLogSumExp",
                 {call.in[0], onnx.Ints({2})});
}

Op Reduce() {
  const ValueType integers{{2, 3, 2}, ScalarType::kInt64};
  return {.name = "reduce",
          .attributes = {"function"},
          .infer = InferReduce,
          .gradient =
              [](const GraphNode& node) {
                return node.Text("function") == "logsumexp" ? GradientRule{.inputs = {0}}
                                                            : GradientRule();
              },
          .reference = ReduceLines,
          .onnx = ExportReduce,
          .examples = {
              {"SumOfColumns", {{{2, 5, 19}}}, {{"function", "sum"}}},
              {"SumOfALongRow", {{{1, 301, 1}}}, {{"function", "sum"}}},
              {"SumOfIntegers", {integers}, {{"function", "sum"}}},
              {"LogSumExp", {{{3, 21, 1}}}, {{"function", "logsumexp"}}},
              {"ArgMax", {{{2, 5, 3}}}, {{"function", "argmax"}}},
              {"ArgMaxWithTies", {{{1, 300, 1}, ScalarType::kInt64}}, {{"function", "argmax"}}},
              {"Cumsum", {{{2, 5, 3}}}, {{"function", "cumsum"}}},
              {"CumsumOfIntegers", {integers}, {{"function", "cumsum"}}}}};
}

absl::StatusOr<Signature> InferGather(const GraphNode& node) {
  const bool is_of_integers = !node.in.empty() && node.in[0].element == ScalarType::kInt64;
  RETURN_IF_ERROR(CheckInputs(
      node, {is_of_integers ? ScalarType::kInt64 : ScalarType::kFloat, ScalarType::kInt64}));
  RETURN_IF_ERROR(CheckRows(node.in[0], 3));
  RETURN_IF_ERROR(CheckRows(node.in[1], 2));
  ValueType out = node.in[0];
  const Shape& indices = node.in[1].shape;
  if (indices[0] != 1 && indices[0] != out.shape[0])
    return InputError("needs one list of indices, or one for each table");
  out.shape[1] = indices[1];
  return Signature{{out}};
}

Numbers GatherRows(Call& call) {
  const Shape& in = call.node.in[0].shape;
  const Shape& lists = call.node.in[1].shape;
  return call.Each([&](int64_t i) {
    const int64_t table = i / in[2] / lists[1];
    const int64_t list = lists[0] == 1 ? table / in[0] : table;
    const auto row =
        static_cast<int64_t>(call.tape[call.in[1][list * lists[1] + i / in[2] % lists[1]]]);
    return row < 0 || row >= in[1] ? call.tape.Make(0)
                                   : call.in[0][(table * in[1] + row) * in[2] + i % in[2]];
  });
}

std::string ExportGather(const OnnxCall& call) {
  OnnxWriter& onnx = call.onnx;
  const ValueType& out = call.node.out[0];
  const std::string given = onnx.Op("Unsqueeze", {call.in[1], onnx.Ints({3})});
  const std::string rows =
      onnx.Op("Clip", {given, onnx.Int(0), onnx.Int(call.node.in[0].shape[1] - 1)});
  const std::string taken =
      onnx.Op("GatherElements", {call.in[0], onnx.Op("Expand", {rows, onnx.Ints(out.shape)})},
              {{"axis", 2}});
  return onnx.Op("Where",
                 {onnx.Op("Equal", {given, rows}), taken, onnx.Cast(onnx.Int(0), out.element)});
}

// Rows of [tables, rows, width], by indices of [1 or tables, count]. See Gathering.
Op Gather() {
  return {.name = "gather",
          .infer = InferGather,
          .gradient = [](const GraphNode& /*node*/) { return GradientRule{.inputs = {1}}; },
          .reference = GatherRows,
          .onnx = ExportGather,
          .examples = {{"TheSameRowsOfEach", {{{2, 5, 19}}, {{1, 9}, ScalarType::kInt64}}},
                       {"NumbersOfEach", {{{3, 7, 1}}, {{3, 4}, ScalarType::kInt64}}}}};
}

}  // namespace

std::vector<Op> ReductionOps() { return {Reduce(), Gather()}; }

}  // namespace tally
