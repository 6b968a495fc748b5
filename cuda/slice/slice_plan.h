#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/slice/operators.h"
#include "model/dataflow.h"

namespace tally::cuda {

// What the lanes of a model share.
struct Model {
  // Fuses the graph.
  Model(const Graph& whole, CompileOptions given);

  CompileOptions options;
  Graph graph;
  Dataflow flow;
  std::vector<Range> bands;  // Of the flat vector, in order. There is one unless shards are remote.
};

// For a profile: is called as a slice starts, and after each piece has been queued, with its name.
using ProfileHook = std::function<void(Stream&, const std::string&)>;

// All of one lane's work on a slice, from reading the weights to writing the gradient.
class SlicePlan {
 public:
  // Plans every size of slice, and takes little memory. An error shows in the GPU's status.
  SlicePlan(std::shared_ptr<const Model> model, const Gpu& gpu, ProfileHook profile_hook);
  ~SlicePlan() { resources_.stream().Synchronize(); }

  LaneResources::MemoryNeed need() const { return resources_.need(); }
  std::vector<std::string> Warnings() const;
  void Allocate();

  Stream& stream() { return resources_.stream(); }

  // Before each slice. What they set is free again once `scored` has passed.
  void SetArguments(const SliceArguments& arguments) const { *arguments_on_host_ = arguments; }
  // Returns what the host knows of a training slice's totals.
  Totals Prepare(const SliceTask& task) const;

  // Unless it is being captured, it waits for each layer, so that an error names the right one.
  void Queue(Pass pass);

  // Follows the last use of the batch and the weights.
  const Event& scored() const { return scored_; }
  const Score* scores() const { return scores_.host.get(); }
  const float* outputs() const { return outputs_.get<float>(); }  // On the GPU.
  // Follows the writing of a band of the gradient, other than the first.
  const Event& written(size_t band) const { return written_[band]; }

 private:
  // A value of the graph.
  struct Stage {
    std::string name;
    OperatorPtr op;
    std::vector<size_t> finishes;  // The bands that are whole once backward has passed it.
  };

  void PlanStages();
  void PlanBands();
  void QueuePiece(const std::string& name, const char* direction, absl::FunctionRef<void()> queue);
  void QueueLoss(Pass pass);
  void QueueBackward(Pass pass);

  const Graph& graph() const { return model_->graph; }
  int Last() const { return static_cast<int>(graph().values.size()) - 1; }
  Reserved BufferAt(std::optional<int> buffer) const {
    return buffer ? buffers_[*buffer] : Reserved();
  }
  Reserved ValueOf(int value) const { return buffers_[model_->flow.placements[value].value]; }
  Reserved GradientOf(int value) const { return BufferAt(model_->flow.placements[value].gradient); }

  const std::shared_ptr<const Model> model_;
  const ProfileHook profile_hook_;
  const Type type_;
  bool ends_in_floats_ = false;

  LaneResources resources_;
  LaneTensors tensors_;
  std::vector<Reserved> buffers_;
  std::vector<Stage> stages_;

  Owned<SliceArguments*> arguments_on_host_;  // Pinned.
  Reserved arguments_;
  // The loss reads and writes floats. In fp32 these are the last value's buffers.
  Reserved outputs_;
  Reserved output_gradient_;
  Mirrored<float> class_weights_;
  Mirrored<Score> scores_;
  Event scored_;
  std::vector<Event> written_;
};

}  // namespace tally::cuda
