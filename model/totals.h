#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "common/numbers/totals.h"
#include "model/graph.h"
#include "model/ops/scorer.h"

namespace tally {

// What a plan is for.
struct SliceKind {
  int64_t examples;
  bool training;

  friend auto operator<=>(SliceKind, SliceKind) = default;
};

// Adds up a slice's scores, in order. It has one for each position of each example.
Totals TotalsOf(const Graph& graph, SliceKind kind, const Score* scores);

// Those of an `objective`.
void CopyOutputs(const Score* scores, absl::Span<float> outputs);

}  // namespace tally
