#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "model/graph.h"

namespace tally {

// What a slice does, in order, for any back end and any number of examples.
struct Program {
  // A value, or its gradient. What is computed twice has two.
  struct Array {
    int value;
    bool is_gradient = false;
    int buffer = -1;  // See model/passes/buffers.h.
  };

  // A node and its arrays. A back end makes one kernel of it.
  struct Call {
    const GraphNode* node;
    std::vector<int> x;
    std::vector<int> y;
    // The gradients of those, where a trained tensor needs them. Without any, and unless it is a
    // loss, it does not go backward.
    std::vector<std::optional<int>> dx;
    std::vector<std::optional<int>> dy;
    // A later node has begun the gradient of its first input, and backward adds to that.
    bool adds_to_dx = false;
    std::vector<int> begun_tensors;  // The same for the gradients of these.
  };

  struct Instruction {
    int call;
    bool is_backward = false;
  };
  // The instructions of a band; see model/passes/bands.h.
  struct Part {
    std::vector<Instruction> forward;
    std::vector<Instruction> backward;
  };

  const Graph* graph = nullptr;
  std::vector<Array> arrays;
  std::vector<Call> calls;
  std::vector<Part> bands;
  // Calls point to these, or into the graph. They add one gradient of a value to another.
  std::vector<std::unique_ptr<const GraphNode>> sums;
};

}  // namespace tally
