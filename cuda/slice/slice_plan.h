#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/ops/operators.h"
#include "model/executor.h"

namespace tally::cuda {

// What the lanes of a model share.
std::shared_ptr<const GraphPlan> PlanForGpus(const Graph& graph, CompileOptions options);
// Its ranges of the flat vector, in order. There is one unless shards are remote.
std::vector<Range> BandsOf(const GraphPlan& plan);

// For a profile: is called as a slice starts, and after each piece has been queued, with its name.
using ProfileHook = std::function<void(Stream&, const std::string&)>;

// All of one lane's work on a slice, from reading the weights to writing the gradient.
class SlicePlan final : private Executor<Pass>::Lane {
 public:
  // Plans every size of slice, and takes little memory. An error shows in the GPU's status.
  SlicePlan(std::shared_ptr<const GraphPlan> model, const Gpu& gpu, ProfileHook profile_hook);
  ~SlicePlan() override { resources_.stream().Synchronize(); }

  LaneResources::MemoryNeed need() const { return resources_.need(); }
  std::vector<std::string> Warnings() const;
  void Allocate();

  Stream& stream() { return resources_.stream(); }
  absl::Status CheckPlanned(Pass pass) const { return executor_.CheckPlanned(pass); }

  // Before each slice. What it sets is free again once `scored` has passed.
  void SetArguments(const SliceArguments& arguments) const { *arguments_on_host_ = arguments; }

  // Unless it is being captured, it waits for each layer, so that an error names the right one.
  void Queue(Pass pass);

  const Event& scored() const { return slice_.scored; }
  const Score* scores() const { return slice_.scores.host.get(); }
  const float* outputs() const { return slice_.outputs.get<float>(); }            // On the GPU.
  const float* row_gradient() const { return slice_.row_gradient.get<float>(); }  // The same.
  // Follows the writing of a band of the gradient, other than the first.
  const Event& written(size_t band) const { return written_[band]; }

 private:
  std::unique_ptr<OpKernel<Pass>> Plan(const Program& program, const Program::Call& call,
                                       SliceKind kind) override;
  void Run(const GraphNode& node, bool is_backward, absl::FunctionRef<void()> kernel) override;
  void FinishBand(int64_t band, const Pass& pass) override;
  void QueuePiece(const std::string& name, bool is_backward, absl::FunctionRef<void()> queue);

  const std::shared_ptr<const GraphPlan> model_;
  const ProfileHook profile_hook_;

  LaneResources resources_;
  LaneTensors tensors_;
  std::vector<Reserved> buffers_;
  Owned<SliceArguments*> arguments_on_host_;  // Pinned.
  LaneSlice slice_;
  std::vector<Event> written_;
  std::vector<std::string> slow_layers_;
  Executor<Pass> executor_;
};

}  // namespace tally::cuda
