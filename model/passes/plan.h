#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "model/backend.h"
#include "model/graph.h"
#include "model/passes/bands.h"
#include "model/passes/program.h"

namespace tally {

// A graph that has been through all passes. A model's lanes share it.
struct GraphPlan {
  // What the passes need to know of a back end.
  struct Target {
    std::function<bool(const GraphNode&)> adds_to_dx;
    // Of each number of an array of floats.
    std::function<int64_t(const Graph&, const Program::Array&)> float_bytes;
  };

  GraphPlan(const Graph& whole, CompileOptions given, const Target& target);

  // Those of a lane's buffers together, for one example.
  int64_t bytes() const;

  const CompileOptions options;
  const Graph graph;                            // Fused.
  const std::optional<Graph> evaluation_graph;  // The same, if it is another.
  const std::vector<Band> bands;
  Program training;
  Program evaluation;
  std::vector<int64_t> buffer_bytes;  // For one example.
};

}  // namespace tally
