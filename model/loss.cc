#include "model/loss.h"

namespace tally {

Scorer::Loss LossOf(const Graph& graph) {
  if (graph.loss == proto::Job::CROSS_ENTROPY) return Scorer::Loss::kCrossEntropy;
  return graph.loss == proto::Job::MSE ? Scorer::Loss::kSquaredError
                                       : Scorer::Loss::kBinaryCrossEntropy;
}

Totals TotalsOf(const Graph& graph, absl::Span<const Score> scores) {
  const int64_t terms = graph.loss == proto::Job::CROSS_ENTROPY ? 1 : graph.outputs();
  Totals totals{.examples = std::ssize(scores),
                .weight = static_cast<double>(std::ssize(scores) * terms)};
  for (const Score& score : scores) {
    totals.loss += score.loss;
    totals.correct += score.correct;
  }
  return totals;
}

}  // namespace tally
