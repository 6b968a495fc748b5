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
      bands(CutIntoBands(graph, options.least_band)),
      evaluation(ForwardProgram(graph, bands)) {
  const auto bytes_of = [&](const Program::Array& array) {
    const ValueType& type = graph.values[array.value];
    return type.size() * (type.element == ScalarType::kFloat ? target.float_bytes(graph, array)
                                                             : BytesOf(type.element));
  };
  if (!options.training_sizes.empty()) {
    training = TrainingProgram(graph, bands,
                               options.recompute ? ChooseRecomputed(graph) : std::vector<Range>(),
                               target.adds_to_dx);
    AssignBuffers(training, bytes_of, buffer_bytes);
  }
  AssignBuffers(evaluation, bytes_of, buffer_bytes);
}

int64_t GraphPlan::bytes() const { return std::reduce(buffer_bytes.begin(), buffer_bytes.end()); }

}  // namespace tally
