#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "model/graph.h"

namespace tally {

// Where a graph's values and their gradients lie, for any back end. Forward runs the ops in order,
// and backward runs, in reverse, those whose value has a gradient.
struct Dataflow {
  // Adds one buffer to another.
  struct Merge {
    int from;
    int to;
    int64_t size;  // Floats per example.
  };

  struct Placement {
    int value;                    // A buffer.
    std::optional<int> gradient;  // A buffer, unless no trained tensor needs this gradient.
    // Where the op's backward pass writes the gradient of each input that has one.
    std::array<std::optional<int>, 2> to_inputs;
    // These follow it, for inputs whose gradient a later op has begun.
    std::vector<Merge> merges;
  };

  std::vector<Placement> placements;  // By value.
  std::vector<int64_t> buffer_sizes;  // Floats per example.
};

// Elementwise ops work in place where that destroys nothing, and a gradient's buffer is used
// again once its op's backward pass has read it. With `norms_in_place`, a norm writes the gradient
// of its last input over that of its output.
Dataflow PlanDataflow(const Graph& graph, bool norms_in_place = false);

}  // namespace tally
