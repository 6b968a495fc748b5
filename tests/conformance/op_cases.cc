#include "tests/conformance/op_cases.h"

#include <algorithm>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/json.h"
#include "model/graph_builder.h"
#include "model/ops/catalog.h"
#include "model/ops/function.h"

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

Graph Finish(GraphBuilder& graph, Value out) {
  graph.Begin("", "loss");
  if (out.type.element != ScalarType::kFloat) {
    // So that there is a gradient in which it shows.
    const Value scale = graph.Add("parameter", {}, {{"shape", 1}, {"stored", 1}},
                                  {{"weight", Constant(0.1F), "scale"}});
    out = graph.Add("map", {out, scale},
                    {{"function", "multiply"},
                     {"shape", out.type.size()},
                     {"strides", Shape{1, 0}},
                     {"offsets", Shape{0, 0}}});
  }
  if (!out.name.empty()) {
    graph.Add("loss", {graph.Add("reshape", {out}, {{"shape", out.type.size()}})},
              {{"function", "mse"}});
  }
  CHECK_OK(graph.status());
  return Graph::Parse(graph.message()).value();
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

// Of inputs that are all as long, or have one number.
Value Map(GraphBuilder& graph, std::string_view function, const std::vector<Value>& inputs,
          const char* element = "") {
  Shape strides;
  for (const Value& input : inputs) strides.push_back(input.type.size() > 1 ? 1 : 0);
  return graph.Add("map", inputs,
                   {{"function", std::string(function).c_str()},
                    {"shape", inputs[0].type.size()},
                    {"strides", strides},
                    {"offsets", Shape(inputs.size())},
                    {"element", element}});
}

template <typename T>
Value ConstantOf(GraphBuilder& graph, const std::vector<T>& values, const char* element = "") {
  Attribute data("");
  data.message.set_data(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  return graph.Add("constant", {}, {{"data", data}, {"element", element}});
}

// The sum of a function of floats and, if it takes them, the same of integers.
Graph OfFunction(MapFunction function) {
  using enum MapFunction;
  constexpr int64_t kSize = 11;
  const std::string_view name = kFunctionNames[static_cast<size_t>(function)];
  const bool needs_positive = function == kSqrt || function == kLog || function == kLog1p ||
                              function == kPower || function == kDivide;
  GraphBuilder graph(1);
  const Value source = graph.Add("input", {}, {{"shape", 5}});
  std::vector<Value> floats;
  std::vector<Value> integers;
  for (int i = 0; i < OperandsOf(function); ++i) {
    graph.Begin(absl::StrCat(i), "source");
    Value x = MakeInput({{kSize}}, source, graph);
    if (needs_positive) x = Map(graph, "exp", {Map(graph, "sin", {x})});
    if (function == kHardswish || function == kHardsigmoid)
      x = Map(graph, "multiply", {x, ConstantOf<float>(graph, {4})});
    floats.push_back(function == kWhere && i == 0 ? Map(graph, "floor", {x}, "bool") : x);
    std::vector<int64_t> own = {-7, -2, -1, 1, 2, 3, 7, 2, -3, 5, 1};
    std::ranges::rotate(own, own.begin() + int64_t{3} * i);
    integers.push_back(ConstantOf(graph, own, "int64"));
  }
  if (function == kHardtanh)
    floats = {floats[0], ConstantOf<float>(graph, {-0.2F}), ConstantOf<float>(graph, {0.4F})};
  Value out = Map(graph, "add", {Map(graph, name, floats), floats[0]});
  if (TakesIntegers(function)) out = Map(graph, "add", {out, Map(graph, name, integers, "int64")});
  graph.Begin("head", "linear");
  return Finish(graph, graph.Add("linear", {out}, {{"features", 3}}, {{"weight", Uniform(0.2F)}}));
}

Graph WithNoise() {
  GraphBuilder graph(1);
  const Value x = MakeInput({{7}}, graph.Add("input", {}, {{"shape", 5}}), graph);
  const Value noise = graph.Add("random", {}, {{"size", 7}, {"seed", 3}, {"layer", 1}});
  return Finish(graph, graph.Add("multiply", {x, noise}));
}

// Two lookups, of which the second is read twice.
Graph WithLookedUpRows() {
  GraphBuilder graph(1);
  const Value first = graph.Add("rows", {}, {{"shape", 7}});
  const Value second = graph.Add("rows", {}, {{"shape", 7}, {"offset", 7}});
  const Value x = graph.Add("multiply", {MakeInput({{7}}, first, graph), second});
  return Finish(graph, graph.Add("add", {x, second}));
}

// The same filters, twice.
Graph Convolved(int64_t channels, int64_t groups, int64_t stride) {
  GraphBuilder graph(1);
  Value x = MakeInput({{2, 4, 3, channels}}, graph.Add("input", {}, {{"shape", 5}}), graph);
  const Shape shape{channels, channels / groups, 3, 3};
  const Value filters = graph.Add("parameter", {}, {{"shape", shape}, {"stored", shape}},
                                  {{"weight", Uniform(0.1F), "filters"}});
  for (int i = 0; i < 2; ++i) {
    x = graph.Add("convolve", {x, filters},
                  {{"channels", channels},
                   {"kernel", 3},
                   {"padding", 1},
                   {"stride", stride},
                   {"groups", groups}});
  }
  return Finish(graph, x);
}

// As a captured model's nodes are.
Graph WithShapesOfTheirOwn() {
  proto::Graph message;
  CHECK_OK(FromJson(R"({"layout": {"tensors": [
      {"name": "conv", "shape": [4, 2, 3]}, {"name": "norm.weight", "shape": [4]},
      {"name": "norm.bias", "shape": [4]}, {"name": "linear", "shape": [8, 8]}]},
    "initializers": [{"spread": 0.3}, {"center": 1}, {}, {"spread": 0.2}],
    "nodes": [
      {"op": "input", "outputs": ["x"], "attributes": {"shape": {"ints": [30]}}},
      {"op": "conv", "inputs": ["x"], "outputs": ["conv"], "tensors": {"weight": "conv"},
       "attributes": {"channels": {"ints": [4]}, "kernel": {"ints": [1, 3]}, "stride": {"ints": [2]}},
       "examples": 3, "shapes": [{"sizes": [2, 1, 5], "image": true}]},
      {"op": "group_norm", "inputs": ["conv"], "outputs": ["norm"],
       "tensors": {"weight": "norm.weight", "bias": "norm.bias"},
       "attributes": {"groups": {"ints": [2]}, "eps": {"reals": [0.1]}},
       "examples": 2, "shapes": [{"sizes": [4, 3, 1], "image": true}]},
      {"op": "linear", "inputs": ["norm"], "outputs": ["linear"], "tensors": {"weight": "linear"},
       "attributes": {"features": {"ints": [8]}}, "examples": 3},
      {"op": "add", "inputs": ["linear", "conv"], "outputs": ["sum"], "examples": 1},
      {"op": "loss", "inputs": ["sum"], "attributes": {"function": {"text": "mse"}}}]})",
                    message));
  return Graph::Parse(message).value();
}

}  // namespace

std::vector<OpCase> OpCases() {
  std::vector<OpCase> cases = {
      {.name = "SharedLayers", .make = SharedLayers},
      {.name = "OneValueAsBothInputs", .make = Squared},
      {.name = "NodesWithShapesOfTheirOwn", .make = WithShapesOfTheirOwn},
      {.name = "LookedUpRows", .make = WithLookedUpRows},
      {.name = "Noise", .make = WithNoise},
      {.name = "ConvolveWithAStride", .make = [] { return Convolved(3, 1, 2); }},
      {.name = "ConvolveDepthwise", .make = [] { return Convolved(4, 4, 1); }}};
  for (const std::string_view name : kFunctionNames) {
    cases.push_back({.name = "Map" + CamelCase(name),
                     .make = [name] { return OfFunction(FunctionNamed(name).value()); }});
  }
  for (const Op& op : AllOps()) {
    for (const OpExample& example : op.examples) {
      cases.push_back(
          {.name = CamelCase(op.name) + example.name, .make = [&] { return Around(op, example); }});
    }
  }
  return cases;
}

}  // namespace tally
