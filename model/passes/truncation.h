// Passes that give a graph another end.

#pragma once

#include "model/graph.h"

namespace tally {

// The graph up to and with node `last`, which makes floats, and then the plainest of losses.
Graph CutAfter(const Graph& graph, int last);

// Makes a classifier of a language model. Its examples may end in padding, and its outputs are the
// logits of the token that follows the last one.
Graph PredictNextToken(const Graph& graph);

}  // namespace tally
