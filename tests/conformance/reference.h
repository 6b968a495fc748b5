#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/ids.h"
#include "common/numbers/batch.h"
#include "model/graph.h"

// What each op and loss means, in plain loops and double precision.
namespace tally::reference {

using Numbers = std::vector<double>;

struct Slice {
  Step step;
  int64_t index;
};

struct Result {
  Numbers outputs;
  double loss = 0;  // Summed.
  double weight = 0;
  double correct = 0;
  // In training: the slice's contribution to each tensor, which is empty for an absent one.
  std::vector<Numbers> gradients;
};

// `tensors` are the weights, by tensor. Without `training`, runs in evaluation mode.
Result Run(const Graph& graph, const std::vector<Numbers>& tensors, const Batch& batch,
           std::optional<Slice> training);

}  // namespace tally::reference
