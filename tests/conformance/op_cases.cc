#include "tests/conformance/op_cases.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "model/graph_builder.h"
#include "model/ops/catalog.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using Value = GraphBuilder::Value;

std::string CamelCase(std::string_view name) {
  std::string camel;
  for (const std::string_view word : absl::StrSplit(name, '_'))
    absl::StrAppend(&camel, absl::AsciiStrToUpper(word.substr(0, 1)), word.substr(1));
  return camel;
}

// An op's input gradient shows in the weight gradient of the layer before it.
Value MakeInput(const ValueType& type, const Value& source, GraphBuilder& graph) {
  if (type.element == ScalarType::kFloat) {
    const Value flat =
        graph.Add("linear", {source}, {{"features", type.size()}}, {{"weight", Uniform(0.2F)}});
    return graph.Add("reshape", {flat}, {{"shape", type.shape}, {"image", type.is_image}});
  }
  const Value tokens =
      graph.Add("tokens", {}, {{"shape", type.shape}, {"vocabulary", 7}, {"padded", true}});
  return type.element == ScalarType::kBool ? graph.Add("is_token", {tokens}) : tokens;
}

Graph Finish(GraphBuilder& graph, const Value& out) {
  graph.Begin("", "loss");
  if (!out.name.empty()) {
    graph.Add("loss", {graph.Add("reshape", {out}, {{"shape", out.type.size()}})},
              {{"function", "mse"}});
  }
  CHECK_OK(graph.status());
  return Must(Graph::Parse(graph.message()));
}

Graph Around(const Op& op, const OpExample& example) {
  GraphBuilder graph(1);
  const Value source = graph.Add("input", {}, {{"shape", 5}});
  std::vector<Value> inputs;
  for (const ValueType& type : example.inputs) {
    graph.Begin(absl::StrCat(inputs.size()), "source");
    inputs.push_back(MakeInput(type, source, graph));
  }
  std::vector<GraphBuilder::Tensor> tensors;
  tensors.reserve(example.tensors.size());
  for (const std::string& role : example.tensors) tensors.push_back({role, Uniform(0.3F)});
  graph.Begin("tested", std::string(op.name));
  return Finish(graph, graph.Add(std::string(op.name), inputs, example.attributes, tensors));
}

// The same linear layer and norm, three times over.
Graph SharedLayers() {
  GraphBuilder graph(1);
  Value x = graph.Add("input", {}, {{"shape", 9}});
  for (int i = 0; i < 3; ++i) {
    graph.Begin("linear", "linear");
    x = graph.Add("linear", {x}, {{"features", 9}},
                  {{"weight", Uniform(0.3F)}, {"bias", Uniform(0.3F)}});
    graph.Begin("norm", "layer_norm");
    x = graph.Add("layer_norm", {x}, {{"eps", 0.1}}, {{"weight", Constant(1)}});
  }
  return Finish(graph, x);
}

Graph Squared() {
  GraphBuilder graph(1);
  const Value x = MakeInput({{7}}, graph.Add("input", {}, {{"shape", 5}}), graph);
  return Finish(graph, graph.Add("add", {graph.Add("multiply", {x, x}), x}));
}

}  // namespace

std::vector<ConformanceCase> OpCases() {
  std::vector<ConformanceCase> cases = {{.name = "SharedLayers", .make = SharedLayers},
                                        {.name = "OneValueAsBothInputs", .make = Squared}};
  for (const Op& op : AllOps()) {
    for (const OpExample& example : op.examples) {
      cases.push_back(
          {.name = CamelCase(op.name) + example.name, .make = [&] { return Around(op, example); }});
    }
  }
  return cases;
}

}  // namespace tally
