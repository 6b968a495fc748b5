#include "model/passes/truncation.h"

#include <string>
#include <vector>

namespace tally {
namespace {

// Its output is named after its op, with a mark that no builder uses.
proto::Node NodeOf(const std::string& op, const std::vector<std::string>& inputs,
                   const Attributes& attributes = {}) {
  proto::Node node;
  node.set_op(op);
  node.mutable_inputs()->Add(inputs.begin(), inputs.end());
  if (op != "loss") node.add_outputs("/" + op);
  for (const auto& [name, value] : attributes) (*node.mutable_attributes())[name] = value.message;
  return node;
}

}  // namespace

Graph CutAfter(const Graph& graph, int last) {
  std::vector<proto::Node> nodes = graph.NodeMessages();
  nodes.resize(last + 1);
  nodes.push_back(
      NodeOf("reshape", {nodes[last].outputs(0)}, {{"shape", graph.nodes[last].out[0].size()}}));
  nodes.push_back(NodeOf("loss", {"/reshape"}, {{"function", "mse"}}));
  return graph.WithNodes(nodes);
}

Graph PredictNextToken(const Graph& graph) {
  std::vector<proto::Node> nodes = graph.ForEvaluation().NodeMessages();
  proto::Node head = nodes.back();
  nodes.back() = NodeOf("is_token", {graph.Find("tokens")->message.outputs(0)});
  nodes.push_back(NodeOf("select", {head.inputs(0), "/is_token"}));
  nodes.back().set_examples(head.examples());
  *nodes.back().mutable_shapes() = head.shapes();
  if (head.op() != "loss") {
    head.set_op("linear");
    head.set_inputs(0, "/select");
    head.add_outputs("/logits");
    nodes.push_back(head);
  }
  nodes.push_back(NodeOf("loss", {nodes.back().outputs(0)}, {{"function", "cross_entropy"}}));
  return graph.WithNodes(nodes);
}

}  // namespace tally
