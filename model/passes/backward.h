#pragma once

#include <functional>
#include <vector>

#include "absl/types/span.h"
#include "common/base/range.h"
#include "model/graph.h"
#include "model/passes/bands.h"
#include "model/passes/program.h"

namespace tally {

// Both programs point into the graph, and have no buffers yet.
Program ForwardProgram(const Graph& graph, absl::Span<const Band> bands);

// Goes forward, and then in reverse through the nodes that a trained tensor needs. A value that
// several nodes read gets the sum of their gradients, from the last node to the first.
//
// Each of the `recomputed` runs of nodes goes forward again just before it goes backward. If
// `adds_to_dx` holds for a node, its kernel can add to a gradient, which spares the sum a pass.
Program TrainingProgram(const Graph& graph, absl::Span<const Band> bands,
                        absl::Span<const Range> recomputed,
                        const std::function<bool(const GraphNode&)>& adds_to_dx);

}  // namespace tally
