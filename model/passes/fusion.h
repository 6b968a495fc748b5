#pragma once

#include "model/graph.h"

namespace tally {

// The same model with fewer passes over its values. A product or a norm takes in the addition and
// the activation that follow it, as far as its op allows. Two nodes are fused only where nothing
// else reads the value between them.
Graph Fuse(const Graph& graph);

}  // namespace tally
