#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/graph.h"

namespace tally {

// Where a graph's values and their gradients lie, for any back end. Forward runs the ops in order,
// and backward runs, in reverse, those whose value has a gradient.
struct Dataflow {
  struct Placement {
    int value;                    // A buffer.
    std::optional<int> gradient;  // A buffer, unless nothing is learnt from this gradient.
  };

  std::vector<Placement> placements;  // By value.
  std::vector<int64_t> buffer_sizes;  // Floats per example.
};

// Elementwise ops work in place where that destroys nothing, and a gradient's buffer is used
// again once its op's backward pass has read it.
Dataflow PlanDataflow(const Graph& graph);

}  // namespace tally
