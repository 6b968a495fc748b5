#pragma once

#include "model/backend.h"

namespace tally {

// Computes with oneDNN. A lane is `threads_per_slice` cores.
class CpuBackend final : public Backend {
 public:
  absl::StatusOr<Program> Compile(const Graph& graph, const CompileOptions& options) const override;
};

}  // namespace tally
