#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/kernels.h"
#include "model/backend.h"
#include "model/executor.h"

namespace tally::cpu {

// One lane: its buffers, and the kernels that are planned on them.
class CpuEngine final : public Engine, private Executor<Pass>::Lane {
 public:
  CpuEngine(std::shared_ptr<const GraphPlan> plan, int lane, Packings& packings,
            std::shared_ptr<ThreadTeam> team);

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override;
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> outputs) override;

 private:
  std::unique_ptr<Kernel> Plan(const Program& program, const Program::Call& call,
                               SliceKind kind) override;
  void FinishBand(int64_t band, const Pass& pass) override;

  float* At(const Program& program, int array) const {
    return buffers_[program.arrays[array].buffer].get();
  }

  std::shared_ptr<const GraphPlan> plan_;
  std::shared_ptr<ThreadTeam> team_;
  Packings& packings_;  // Only while it plans.
  std::vector<Score> scores_;
  std::vector<Floats> buffers_;
  Executor<Pass> executor_;
  std::vector<Range> unfolded_;
  Totals totals_;  // Of the slice in hand.
};

}  // namespace tally::cpu
