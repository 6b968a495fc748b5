#pragma once

#include <optional>
#include <vector>

#include "common/numbers/batch.h"
#include "model/graph.h"
#include "model/ops/reference_call.h"

namespace tally::reference {

// Runs the reference of each op of a graph that is not fused, and differentiates the loss.
// `tensors` are the weights, by tensor. Without `training`, runs in evaluation mode.
Result Run(const Graph& graph, const std::vector<std::vector<double>>& tensors, const Batch& batch,
           std::optional<Slice> training);

}  // namespace tally::reference
