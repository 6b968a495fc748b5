#pragma once

#include "model/backend.h"

namespace tally::simulator {

// Makes up gradients in microseconds. They depend on the weights, the examples, the step and the
// slice, and their magnitudes vary, so any slice that is lost, doubled, stale or added out of order
// changes the model.
class ToyBackend final : public Backend {
 public:
  // Those of another `kind` are of another arithmetic class.
  explicit ToyBackend(int kind = 0) : kind_(kind) {}

  absl::StatusOr<Program> Compile(const Graph& graph, const CompileOptions& options) const override;

 private:
  int kind_;
};

}  // namespace tally::simulator
