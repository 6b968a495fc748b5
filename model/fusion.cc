#include "model/fusion.h"

#include <utility>
#include <variant>
#include <vector>

namespace tally {
namespace {

using Value = Graph::Value;

bool TakesAddition(const Value& value) {
  return std::holds_alternative<op::BatchNorm>(value.op) && value.inputs.size() == 1 &&
         !value.then_relu;
}

// A ReLU that follows a fused one changes nothing, and so is dropped.
bool TakesRelu(const Value& value) {
  return std::holds_alternative<op::BatchNorm>(value.op) ||
         std::holds_alternative<op::Conv>(value.op) || std::holds_alternative<op::Linear>(value.op);
}

bool IsPlainRelu(const Value& value) {
  const auto* activation = std::get_if<op::Activation>(&value.op);
  return activation != nullptr && activation->kind == op::Activation::Kind::kRelu &&
         activation->slope == 0;
}

}  // namespace

Graph Fuse(Graph graph, FusionOptions options) {
  std::vector<Value>& values = graph.values;
  std::vector<int> readers(values.size());
  for (const Value& value : values) {
    for (const int input : value.inputs) ++readers[input];
  }
  // A fused op runs in the place of its last part, when all of its inputs are there.
  std::vector<bool> moved(values.size());
  for (Value& value : values) {
    if (value.inputs.empty() || readers[value.inputs[0]] > 1) continue;
    const int first = value.inputs[0];
    if (options.additions && std::holds_alternative<op::Add>(value.op) &&
        TakesAddition(values[first])) {
      values[first].inputs.push_back(value.inputs[1]);
    } else if (IsPlainRelu(value) && TakesRelu(values[first])) {
      values[first].then_relu = true;
    } else {
      continue;
    }
    value = values[first];
    moved[first] = true;
  }

  std::vector<Value> kept;
  std::vector<int> places(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (moved[i]) continue;
    places[i] = static_cast<int>(kept.size());
    for (int& input : kept.emplace_back(std::move(values[i])).inputs) input = places[input];
  }
  values = std::move(kept);
  return graph;
}

}  // namespace tally
