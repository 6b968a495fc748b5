#include "model/passes/plan.h"

#include <numeric>
#include <utility>

#include "model/passes/backward.h"
#include "model/passes/buffers.h"
#include "model/passes/fusion.h"
#include "model/passes/recomputation.h"

namespace tally {

GraphPlan::GraphPlan(const Graph& whole, CompileOptions given, const Target& target)
    : options(std::move(given)),
      graph(Fuse(whole)),
      evaluation_graph(whole.evaluation ? std::optional(Fuse(*whole.evaluation)) : std::nullopt),
      bands(CutIntoBands(graph, options.least_band)),
      evaluation(evaluation_graph
                     ? ForwardProgram(*evaluation_graph, CutIntoBands(*evaluation_graph, 0))
                     : ForwardProgram(graph, bands)) {
  const auto assign_buffers = [&](Program& program) {
    const auto bytes_of = [&](const Program::Array& array) {
      const ValueType& type = program.graph->values[array.value];
      return type.size() * (type.element == ScalarType::kFloat
                                ? target.float_bytes(*program.graph, array)
                                : BytesOf(type.element));
    };
    AssignBuffers(program, bytes_of, buffer_bytes);
  };
  if (!options.training_sizes.empty()) {
    training = TrainingProgram(graph, bands,
                               options.recompute ? ChooseRecomputed(graph) : std::vector<Range>(),
                               target.adds_to_dx);
    assign_buffers(training);
  }
  assign_buffers(evaluation);
}

int64_t GraphPlan::bytes() const { return std::reduce(buffer_bytes.begin(), buffer_bytes.end()); }

}  // namespace tally
