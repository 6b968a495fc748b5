#pragma once

#include "model/graph.h"

namespace tally {

// The fusions that a back end must ask for.
struct FusionOptions {
  // A batch norm takes in the addition after it, and then has the other addend as a second input.
  bool additions = false;
  // A ReLU that follows a fused one is dropped. That keeps every bit only if the back end's ReLU
  // passes NaN and -0 through, which oneDNN's does not.
  bool repeated_relus = false;
};

// The same model with fewer passes over its values. A convolution, a linear layer or a batch norm
// takes in the plain ReLU after it, and is marked `then_relu`. Two ops are fused only where nothing
// else reads the value between them. Without `additions`, the ops keep their order.
Graph Fuse(Graph graph, FusionOptions options);

}  // namespace tally
