#pragma once

#include "absl/types/span.h"
#include "common/numbers/totals.h"
#include "model/graph.h"
#include "model/scorer.h"

namespace tally {

Scorer::Loss LossOf(const Graph& graph);

// Adds up the scores of a slice's examples, in order.
Totals TotalsOf(absl::Span<const Score> scores);

}  // namespace tally
