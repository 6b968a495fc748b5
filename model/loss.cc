#include "model/loss.h"

namespace tally {

Scorer::Loss LossOf(const Graph& graph) {
  if (graph.loss == proto::Job::CROSS_ENTROPY) return Scorer::Loss::kCrossEntropy;
  return graph.loss == proto::Job::MSE ? Scorer::Loss::kSquaredError
                                       : Scorer::Loss::kBinaryCrossEntropy;
}

Totals TotalsOf(absl::Span<const Score> scores) {
  Totals totals{.examples = std::ssize(scores)};
  for (const Score& score : scores) {
    totals.weight += score.weight;
    totals.loss += score.loss;
    totals.correct += score.correct;
  }
  return totals;
}

}  // namespace tally
