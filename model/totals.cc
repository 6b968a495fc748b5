#include "model/totals.h"

#include "absl/types/span.h"
#include "model/ops/op.h"

namespace tally {

Totals TotalsOf(const Graph& graph, SliceKind kind, const Score* scores) {
  Totals totals{.examples = kind.examples};
  for (const Score& score : absl::MakeSpan(scores, kind.examples * graph.positions())) {
    totals.weight += score.weight;
    totals.loss += score.loss;
    totals.correct += score.correct;
  }
  totals.correct /= static_cast<double>(graph.positions());
  for (const GraphNode& node : graph.nodes) {
    if (!kind.training || node.op->absent == nullptr) continue;
    for (const int tensor : node.op->absent(node, kind.examples))
      totals.absent[tensor] = kind.examples;
  }
  return totals;
}

void CopyOutputs(const Score* scores, absl::Span<float> outputs) {
  for (float& output : outputs) output = scores++->output;
}

}  // namespace tally
