#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "model/backend.h"
#include "model/call_spec.h"
#include "model/passes/plan.h"
#include "model/totals.h"

namespace tally {

// One call of a program, planned for one kind of slice on one lane's buffers. `Pass` is what its
// back end changes from one slice to the next.
template <typename Pass>
class OpKernel {
 public:
  virtual ~OpKernel() = default;
  virtual void Forward(const Pass& pass) = 0;
  // Writes each dx that the call has and, if the node trains, the gradients of its tensors. It may
  // destroy dy, and reads no more than its GradientRule says.
  virtual void Backward(const Pass& /*pass*/) {}
};

// Runs a lane's kernels in the order of its programs. It is the same for every back end.
template <typename Pass>
class Executor {
 public:
  // A back end's side of one lane.
  class Lane {
   public:
    virtual ~Lane() = default;
    virtual std::unique_ptr<OpKernel<Pass>> Plan(const Program& program, const Program::Call& call,
                                                 SliceKind kind) = 0;
    // Every kernel is run through this.
    virtual void Run(const GraphNode& /*node*/, bool /*is_backward*/,
                     absl::FunctionRef<void()> kernel) {
      kernel();
    }
    // The band's range of the gradient has been written.
    virtual void FinishBand(int64_t band, const Pass& pass) = 0;
  };

  // Plans every kind of slice that the options name. It keeps references to both.
  Executor(const GraphPlan& plan, Lane& lane) : plan_(plan), lane_(lane) {
    for (const bool training : {true, false}) {
      const Program& program = training ? plan.training : plan.evaluation;
      for (const int64_t examples :
           training ? plan.options.training_sizes : plan.options.evaluation_sizes) {
        for (const Program::Call& call : program.calls)
          kernels_[{examples, training}].push_back(lane.Plan(program, call, {examples, training}));
      }
    }
  }

  absl::Status CheckPlanned(SliceKind kind) const {
    if (kernels_.contains(kind)) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("no plan for a slice of ", kind.examples));
  }

  // By default it runs the whole slice.
  void Run(SliceKind kind, const Pass& pass, std::optional<PartialPass> partial = {}) const {
    const Program& program = kind.training ? plan_.training : plan_.evaluation;
    const Range all{0, std::ssize(program.bands)};
    const auto [forward, backward] =
        partial.value_or(PartialPass{all, kind.training ? all : Range()});
    const auto run = [&, &kernels = kernels_.at(kind)](
                         const std::vector<Program::Instruction>& instructions, bool is_backward) {
      for (const Program::Instruction instruction : instructions) {
        OpKernel<Pass>& kernel = *kernels[instruction.call];
        lane_.Run(*program.calls[instruction.call].node, is_backward,
                  [&] { instruction.is_backward ? kernel.Backward(pass) : kernel.Forward(pass); });
      }
    };
    for (int64_t band = forward.lo; band < forward.hi; ++band)
      run(program.bands[band].forward, /*is_backward=*/false);
    for (int64_t band = backward.hi; band-- > backward.lo;) {
      run(program.bands[band].backward, /*is_backward=*/true);
      lane_.FinishBand(band, pass);
    }
  }

 private:
  const GraphPlan& plan_;
  Lane& lane_;
  std::map<SliceKind, std::vector<std::unique_ptr<OpKernel<Pass>>>> kernels_;  // By call.
};

}  // namespace tally
