#pragma once

#include <functional>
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

  // One that computes each slice in a single task.
  static ToyBackend WithoutBands() {
    ToyBackend toy;
    toy.in_bands_ = false;
    return toy;
  }

  absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                        const CompileOptions& options) const override;

  // If set, its engines call it as they begin to train.
  std::function<void(const SliceTask&)> watch;

 private:
  int kind_;
  std::optional<Step> spoilt_;
  bool in_bands_ = true;
};

}  // namespace tally::simulator
