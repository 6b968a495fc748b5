#include "model/passes/fusion.h"

#include <optional>
#include <utility>
#include <vector>

#include "model/ops/op.h"

namespace tally {
namespace {

using Fuses = Op::Fuses;

// A node as far as it has been fused.
struct Fused {
  proto::Node message;
  Fuses fuses;

  bool is_plain() const { return !message.then_adds() && message.then_applies().empty(); }
};

// A fused node runs in the place of its last part. To move a linear layer past other nodes would
// change the order in which its input's gradient is summed, and so the bits.
bool TakesAddition(const Fused& first, const GraphNode& add, bool is_next) {
  if (!add.Is("add") || !first.is_plain()) return false;
  return first.fuses == Fuses::kAdditionThenRelu ||
         (first.fuses == Fuses::kAdditionOrFunction && is_next &&
          first.message.inputs(0) != add.message.inputs(1));
}

bool TakesFunction(const Fused& first, const GraphNode& activation) {
  if (!activation.Is("activation") || activation.Real("slope") != 0) return false;
  const bool is_relu = activation.Text("function") == "relu";
  // A ReLU that follows a fused one changes nothing, and so is dropped.
  if (is_relu && first.message.then_applies() == "relu") return true;
  if (first.fuses == Fuses::kAdditionOrFunction) return first.is_plain();
  return is_relu && first.fuses != Fuses::kNothing;
}

}  // namespace

Graph Fuse(const Graph& graph) {
  std::vector<int> readers(graph.values.size());
  std::vector<size_t> makers(graph.values.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const int input : graph.nodes[i].inputs) ++readers[input];
    for (const int output : graph.nodes[i].outputs) makers[output] = i;
  }

  std::vector<std::optional<Fused>> nodes;
  for (const GraphNode& node : graph.nodes) {
    nodes.emplace_back(Fused{node.message, node.op->fuses});
    if (node.inputs.empty() || readers[node.inputs[0]] > 1) continue;
    const size_t maker = makers[node.inputs[0]];
    std::optional<Fused>& first = nodes[maker];
    if (!first || graph.nodes[maker].outputs[0] != node.inputs[0]) continue;
    if (TakesAddition(*first, node, /*is_next=*/maker + 2 == nodes.size())) {
      first->message.set_then_adds(true);
      first->message.add_inputs(node.message.inputs(1));
    } else if (TakesFunction(*first, node)) {
      first->message.set_then_applies(node.Text("function"));
    } else {
      continue;
    }
    *first->message.mutable_outputs() = node.message.outputs();
    nodes.back() = std::exchange(first, std::nullopt);
  }

  std::vector<proto::Node> kept;
  for (std::optional<Fused>& node : nodes) {
    if (node) kept.push_back(std::move(node->message));
  }
  return graph.WithNodes(kept);
}

}  // namespace tally
