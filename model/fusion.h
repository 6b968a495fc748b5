#pragma once

#include "model/graph.h"

namespace tally {

// The fusions that a back end must ask for.
struct FusionOptions {
  // A batch norm takes in the addition after it, and then has the other addend as a second input.
  bool additions = false;
};

// The same model with fewer passes over its values. A convolution, a linear layer or a batch norm
// takes in the plain ReLU after it, and is marked `then_relu`. Two ops are fused only where nothing
// else reads the value between them.
Graph Fuse(Graph graph, FusionOptions options);

}  // namespace tally
