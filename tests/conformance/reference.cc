#include "tests/conformance/reference.h"

#include <algorithm>

#include "model/ops/op.h"

namespace tally::reference {

Result Run(const Graph& graph, const std::vector<std::vector<double>>& tensors, const Batch& batch,
           std::optional<Slice> training) {
  Tape tape;
  Result result;
  std::vector<Numbers> weights;
  for (const std::vector<double>& tensor : tensors) {
    Numbers& numbers = weights.emplace_back();
    for (const double value : tensor) numbers.push_back(tape.Make(value));
    result.gradients.emplace_back(tensor.size());
  }

  std::vector<Numbers> values(graph.values.size());
  Numbers made;
  for (const GraphNode& node : graph.nodes) {
    const Batch own{.size = batch.size * node.examples()};
    Call call{tape, node, {}, weights, node.examples() > 1 ? own : batch, training, result};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = node.inputs[i];
      call.in.push_back(InPyTorch(InMemory(values[input], graph.values[input]), node.in[i]));
    }
    made = node.op->reference(call);
    if (!node.outputs.empty())
      values[node.outputs[0]] = node.has_shapes() ? InMemory(made, node.out[0]) : made;
  }

  result.loss = tape[made[0]];
  const std::vector<double> derivatives = tape.Differentiate(made[0]);
  for (int i = 0; i < graph.layout.num_tensors(); ++i) {
    if (graph.layout.tensor(i).role() != proto::Tensor::PARAMETER) continue;
    std::ranges::transform(weights[i], result.gradients[i].begin(),
                           [&](Number number) { return derivatives[number]; });
  }
  for (const Number row : result.rows) result.row_gradient.push_back(derivatives[row]);
  return result;
}

}  // namespace tally::reference
