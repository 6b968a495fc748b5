#pragma once

#include <memory>
#include <utility>

#include "model/backend.h"

namespace tally {

// A back end that hands over a compiled model only after trying it on made-up slices of every size.
// Each result must be close to that of the CPU, and then come out again bit for bit on every lane.
// Otherwise the error names the first op at which the graph goes wrong.
class CheckedBackend final : public Backend {
 public:
  CheckedBackend(std::unique_ptr<Backend> tested, std::unique_ptr<Backend> cpu)
      : tested_(std::move(tested)), cpu_(std::move(cpu)) {}

  absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                        const CompileOptions& options) const override;
  bool is_accelerator() const override { return tested_->is_accelerator(); }

 private:
  std::unique_ptr<Backend> tested_;
  std::unique_ptr<Backend> cpu_;
};

}  // namespace tally
