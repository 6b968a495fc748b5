#pragma once

#include <cstdint>
#include <memory>

#include "cpu/threads.h"
#include "model/backend.h"

namespace tally {

// Computes with tally's own kernels, whose results follow from the model and its input alone: not
// from the processor, and not from the threads. docs/arithmetic.md has the rules.
class CpuBackend final : public Backend {
 public:
  // It rises with any change to the bits of any result, and so to a digest in tests/golden.
  static constexpr int kArithmeticVersion = 1;

  // All of its models share the threads.
  explicit CpuBackend(cpu::Threads threads = {})
      : team_(std::make_shared<cpu::ThreadTeam>(threads)) {}

  absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                        const CompileOptions& options) const override;

 private:
  std::shared_ptr<cpu::ThreadTeam> team_;
};

// Of one lane.
int64_t ActivationBytesOnCpu(const Graph& graph, const CompileOptions& options);
// About how many floats the kernels keep of one version in formats of their own, at most.
int64_t PackedOnCpu(const Graph& graph, const CompileOptions& options);

}  // namespace tally
