#include "model/onnx.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/numbers/floats.h"
#include "model/ops/op.h"
#include "nlohmann/json.hpp"
#include "proto/onnx.pb.h"

namespace tally {
namespace {

using Type = OnnxWriter::Type;

// Protobuf's limit, less some room for the nodes.
constexpr int64_t kMostBytes = (int64_t{2} << 30) - (int64_t{16} << 20);

// Whether the column's input is text. One that has numbers takes numbers, as pandas reads them.
bool TakesText(const proto::Column& column) {
  double unused = 0;
  const auto is_number = [&](const std::string& category) {
    return category.empty() || absl::SimpleAtod(category, &unused);
  };
  return !column.categories().empty() &&
         !(column.numeric() && std::ranges::all_of(column.categories(), is_number));
}

// As data/table/encoder.h does. A blank is NaN, or an empty text.
std::string EncodeColumn(const proto::Column& column, OnnxWriter& onnx) {
  const std::string given =
      onnx.Input(column.name(), TakesText(column) ? Type::kString : Type::kDouble, {});
  const std::string cell = onnx.Op("Unsqueeze", {given, onnx.Ints({1})});
  const std::vector categories(column.categories().begin(), column.categories().end());
  if (TakesText(column))
    return onnx.Cast(onnx.Op("Equal", {cell, onnx.Strings(categories)}), Type::kFloat);

  const std::string is_blank = onnx.Op("IsNaN", {cell});
  if (!categories.empty()) {
    std::vector<double> numbers(categories.size());
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (!absl::SimpleAtod(categories[i], &numbers[i]))
        numbers[i] = std::numeric_limits<double>::quiet_NaN();
    }
    const std::string known = onnx.Doubles({std::ssize(numbers)}, numbers);
    const std::string both_blank = onnx.Op("And", {is_blank, onnx.Op("IsNaN", {known})});
    return onnx.Cast(onnx.Op("Or", {onnx.Op("Equal", {cell, known}), both_blank}), Type::kFloat);
  }
  const std::string centered = onnx.Op("Sub", {cell, onnx.Doubles({}, {column.mean()})});
  const std::string standard =
      onnx.Cast(onnx.Op("Div", {centered, onnx.Doubles({}, {column.std()})}), Type::kFloat);
  std::string value = onnx.Op("Where", {is_blank, onnx.Float(0), standard});
  if (column.blanks() == 0) return value;
  return onnx.Op("Concat", {value, onnx.Cast(is_blank, Type::kFloat)}, {{"axis", 1}});
}

// As data/inputs.h does.
std::string PrepareInput(const GraphNode& input, const proto::Data& data,
                         const proto::Preprocessing& preprocessing, OnnxWriter& onnx) {
  if (!preprocessing.columns().empty()) {
    std::vector<std::string> columns;
    for (const proto::Column& column : preprocessing.columns())
      columns.push_back(EncodeColumn(column, onnx));
    return onnx.Op("Concat", columns, {{"axis", 1}});
  }
  std::string x = onnx.Input("input", Type::kFloat, input.out[0].shape);
  if (preprocessing.scales_bytes()) x = onnx.Op("Div", {x, onnx.Float(255)});
  if (!data.has_normalize()) return x;
  const auto by_channel = [&](const google::protobuf::RepeatedField<double>& values) {
    Shape shape(input.out[0].rank(), 1);
    shape[0] = values.size();
    return onnx.Floats(shape, std::vector<float>(values.begin(), values.end()));
  };
  return onnx.Op("Div", {onnx.Op("Sub", {x, by_channel(data.normalize().mean())}),
                         by_channel(data.normalize().std())});
}

// The model has learnt a table's targets as (x - mean) / std.
std::string InTargetsUnits(const std::string& outputs, const proto::Preprocessing& preprocessing,
                           OnnxWriter& onnx) {
  std::vector targets(preprocessing.targets().begin(), preprocessing.targets().end());
  if (targets.empty() && preprocessing.has_target()) targets.push_back(preprocessing.target());
  if (targets.empty()) return outputs;
  const auto each = [&](double (proto::Column::*field)() const) {
    std::vector<double> values(targets.size());
    std::ranges::transform(targets, values.begin(), field);
    return onnx.Doubles({std::ssize(values)}, values);
  };
  const std::string scaled =
      onnx.Op("Mul", {onnx.Cast(outputs, Type::kDouble), each(&proto::Column::std)});
  return onnx.Cast(onnx.Op("Add", {scaled, each(&proto::Column::mean)}), Type::kFloat);
}

void AddOutputs(const Graph& graph, const std::string& logits,
                const proto::Preprocessing& preprocessing, OnnxWriter& onnx) {
  // A column may have any name.
  const auto add = [&](std::string name, const std::string& value) {
    while (std::ranges::count(preprocessing.columns(), name, &proto::Column::name) > 0) name += "_";
    onnx.Output(name, value, Type::kFloat,
                graph.scores_positions() ? Shape{graph.positions(), graph.outputs()}
                                         : Shape{graph.outputs()});
  };
  const std::string_view loss = graph.loss().Text("function");
  if (loss == "mse") return add("predictions", InTargetsUnits(logits, preprocessing, onnx));
  add("logits", logits);
  if (!graph.scores_positions())
    add("probabilities", onnx.Op(loss == "cross_entropy" ? "Softmax" : "Sigmoid", {logits}));
}

class Exporter {
 public:
  Exporter(const Graph& graph, const Pretrained& weights, OnnxWriter& onnx)
      : graph_(graph), weights_(weights), onnx_(onnx) {}

  // `floats` and `tokens` stand for the batch's, as far as the graph reads them. Returns what the
  // loss would score.
  absl::StatusOr<std::string> Run(const std::string& floats, const std::string& tokens) {
    std::vector<std::string> values(graph_.values.size());
    std::vector<bool> follows_batch(graph_.values.size());
    std::string made;
    for (const GraphNode& node : graph_.nodes) {
      OnnxCall call{onnx_, node, {}, [&](int tensor) { return TensorFor(node, tensor); }};
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const std::string& input = values[node.inputs[i]];
        call.in.push_back(
            node.has_shapes() ? Reshaped(input, graph_.values[node.inputs[i]], node.in[i]) : input);
      }
      if (call.in.empty()) call.in = {node.Is("tokens") || floats.empty() ? tokens : floats};
      if (node.Is("convolve") && follows_batch[node.inputs[1]])
        return InputError(node.Name(), " has other filters for each example, which ONNX cannot");
      made = node.op->onnx(call);
      if (node.outputs.empty()) continue;
      const int output = node.outputs[0];
      follows_batch[output] =
          node.Is("input") || node.Is("tokens") ||
          std::ranges::any_of(node.inputs, [&](int input) { return follows_batch[input]; });
      values[output] =
          node.has_shapes() ? Reshaped(made, node.out[0], graph_.values[output]) : made;
    }
    RETURN_IF_ERROR(status_);
    return made;
  }

 private:
  // As it is when the numbers stay where the engines keep them.
  std::string Reshaped(std::string value, const ValueType& from, const ValueType& to) {
    if (from.is_image) value = onnx_.Op("Transpose", {value}, {{"perm", Shape{0, 2, 3, 1}}});
    Shape shape = to.is_image ? Shape{to.shape[1], to.shape[2], to.shape[0]} : to.shape;
    shape.insert(shape.begin(), -1);
    value = onnx_.Op("Reshape", {value, onnx_.Ints(shape)});
    return to.is_image ? onnx_.Op("Transpose", {value}, {{"perm", Shape{0, 3, 1, 2}}}) : value;
  }

  // In the shape that the node's op has it in.
  std::string TensorFor(const GraphNode& node, int index) {
    if (!node.has_shapes()) return Tensor(index);
    const std::vector<Signature::Tensor> wanted = node.op->infer(node)->tensors;
    const auto own = std::ranges::find(
        wanted, index, [&](const Signature::Tensor& each) { return node.Tensor(each.role); });
    return onnx_.Op("Reshape", {Tensor(index), onnx_.Ints(own->shape)});
  }

  std::string Tensor(int index) {
    std::string& name = tensors_[index];
    if (!name.empty()) return name;
    const proto::Tensor& tensor = graph_.layout.tensor(index);
    std::vector<float> floats(graph_.layout.RangeOf(index).size());
    status_.Update(Prefixed(Quoted(tensor.name()), weights_.tensors.at(index).ReadFloats(
                                                       {0, std::ssize(floats)}, floats.data())));
    return name = onnx_.Floats({tensor.shape().begin(), tensor.shape().end()}, floats,
                               "/" + tensor.name());
  }

  const Graph& graph_;
  const Pretrained& weights_;
  OnnxWriter& onnx_;
  std::map<int, std::string> tensors_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::string> ExportOnnx(const Graph& graph, const Pretrained& weights,
                                       const proto::Job& job,
                                       const proto::Preprocessing& preprocessing) {
  if (const int64_t bytes = FloatBytes(graph.layout.size()); bytes > kMostBytes) {
    return InputError("the weights take ", Bytes(bytes), ", and an ONNX file holds under 2 GiB; ",
                      "export them as safetensors");
  }
  proto::onnx::Model model;
  model.set_ir_version(9);
  model.set_producer_name("tally");
  model.add_opset_import()->set_version(OnnxWriter::kOpset);
  model.mutable_graph()->set_name("model");
  if (!preprocessing.classes().empty()) {
    proto::onnx::Model::Property& classes = *model.add_metadata_props();
    classes.set_key("classes");
    classes.set_value(JsonLine(ToJson(preprocessing)["classes"]));
  }

  OnnxWriter onnx(*model.mutable_graph());
  const GraphNode* input = graph.Find("input");
  const GraphNode* tokens = graph.Find("tokens");
  const std::string floats =
      input == nullptr ? "" : PrepareInput(*input, job.data(), preprocessing, onnx);
  ASSIGN_OR_RETURN(
      const std::string logits,
      Exporter(graph.ForEvaluation(), weights, onnx)
          .Run(floats,
               tokens == nullptr ? "" : onnx.Input("tokens", Type::kInt64, tokens->out[0].shape)));
  AddOutputs(graph, logits, preprocessing, onnx);
  return model.SerializeAsString();
}

}  // namespace tally
