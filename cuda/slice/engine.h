#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "cuda/memory/model_memory.h"
#include "cuda/slice/slice_plan.h"
#include "model/backend.h"

namespace tally::cuda {

// One lane on one GPU. A slice is one launch, of a CUDA graph, and the lane then waits only for the
// loss: Train returns while the backward pass runs, so that what follows is queued behind it.
//
// The first slice of each size runs layer by layer, which also has the libraries load their
// kernels, and is captured afterwards.
class CudaEngine final : public Engine {
 public:
  // `plan` has allocated. An error shows in the GPU's status.
  CudaEngine(std::shared_ptr<const GraphPlan> model, int rank, std::unique_ptr<SlicePlan> plan);

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override;
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> outputs) override;

 private:
  const Gpu& gpu() const { return plan_->stream().gpu(); }

  absl::Status CheckReady(Pass pass) const;
  const DeviceBatch& OnThisGpu(const Batch& batch);
  // `arguments` have what only training needs.
  void Launch(Pass pass, const Batch& batch, const Weights& weights, SliceArguments arguments);
  // Waits for all that is queued, unless `to` is empty.
  void Download(const float* from, absl::Span<float> to);
  absl::StatusOr<Totals> Finish(Pass pass);

  const std::shared_ptr<const GraphPlan> model_;
  const int rank_;
  std::map<Pass, Owned<cudaGraphExec_t>> graphs_;
  DeviceBatch batch_;                      // For one that has not been staged here.
  Owned<float*> outputs_;                  // Pinned.
  int64_t stamp_ = 0;                      // Of the weights that the lane has read.
  const std::unique_ptr<SlicePlan> plan_;  // Last, since its end waits for the work in flight.
};

}  // namespace tally::cuda
