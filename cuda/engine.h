#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <vector>

#include "cuda/memory.h"
#include "cuda/operators.h"
#include "model/backend.h"
#include "model/dataflow.h"

namespace tally::cuda {

// One lane on one GPU. It queues a whole slice at once, and then waits only for the loss: Train
// returns while the backward pass runs, so that the next batch and the sums are queued behind it.
class CudaEngine final : public Engine {
 public:
  // An error shows in the GPU's status.
  CudaEngine(std::shared_ptr<const Graph> graph, Dataflow flow, CompileOptions options,
             const std::vector<Gpu>& gpus, int index);
  ~CudaEngine() override { lane_.stream().Synchronize(); }

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override;
  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> outputs) override;

 private:
  // An array in pinned memory, and its twin on the GPU.
  template <typename T>
  struct Mirrored {
    Mirrored(const Gpu& gpu, int64_t count)
        : host(gpu.AllocatePinned<T>(count)), device(gpu.Allocate<T>(count)) {}
    Owned<T*> host;
    Owned<T*> device;
  };
  // A value of the graph.
  struct Stage {
    OperatorPtr op;
    // Those of the flat vector that no earlier op touches. Forward needs their weights here, and
    // backward finishes their gradients.
    std::vector<int64_t> pieces;
  };

  void PlanStages();

  absl::Status CheckReady(const std::set<int64_t>& planned, const Batch& batch) const;
  // Returns where the values will be on the GPU, or null if there are none.
  template <typename T>
  const T* Upload(const std::vector<T>& values, const Mirrored<T>& mirror);
  void Forward(const Batch& batch, const Pass& pass, const FlatVector& weights);
  void Backward(const Pass& pass, FlatVector& gradient);
  absl::StatusOr<Totals> Finish(const Batch& batch, const Replicas& replicas);

  float* ValueOf(int value) const;
  float* GradientOf(int value) const { return BufferAt(flow_.placements[value].gradient); }
  float* BufferAt(std::optional<int> buffer) const;
  int Output() const { return static_cast<int>(graph_->values.size()) - 1; }

  const std::shared_ptr<const Graph> graph_;
  const Dataflow flow_;
  const CompileOptions options_;
  const int index_;
  const int rank_;

  Lane lane_;
  std::vector<Owned<float*>> buffers_;
  std::vector<Stage> stages_;

  // Only the forward pass uses these, so they are free again when a call returns.
  Mirrored<float> inputs_;
  Mirrored<int32_t> labels_;
  Mirrored<float> values_;
  Mirrored<float> class_weights_;
  Mirrored<Score> scores_;
  Owned<float*> outputs_;  // Pinned.
  Event uploaded_;
  Event scored_;
  Stream copies_;
};

}  // namespace tally::cuda
