#pragma once

#include <cstdint>

#include "model/backend.h"

namespace tally {

// Computes with oneDNN. A lane is `threads_per_slice` cores.
class CpuBackend final : public Backend {
 public:
  absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                        const CompileOptions& options) const override;
};

// About how many floats the kernels keep of one version in formats of their own, at most.
int64_t PackedOnCpu(const Graph& graph, const CompileOptions& options);

// Refuses a precision that CPUs do not have.
absl::Status CheckPrecisionOnCpu(proto::Precision precision);

}  // namespace tally
