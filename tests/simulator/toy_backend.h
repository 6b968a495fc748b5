#pragma once

#include <optional>

#include "model/backend.h"

namespace tally::simulator {

// Makes up gradients in microseconds. They depend on the weights, the examples, the step and the
// slice, and their magnitudes vary, so any slice that is lost, doubled, stale or added out of order
// changes the model.
class ToyBackend final : public Backend {
 public:
  // Those of another `kind` are of another arithmetic class.
  // In the `spoilt` step, slice 2 has a NaN in the gradient of the first tensor.
  explicit ToyBackend(int kind = 0, std::optional<Step> spoilt = {})
      : kind_(kind), spoilt_(spoilt) {}

  absl::StatusOr<Program> Compile(const Graph& graph, const CompileOptions& options) const override;

 private:
  int kind_;
  std::optional<Step> spoilt_;
};

}  // namespace tally::simulator
