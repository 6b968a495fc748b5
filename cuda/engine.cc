#include "cuda/engine.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "common/errors.h"
#include "model/loss.h"

namespace tally::cuda {
namespace {

Image ImageOf(const Dims& dims) {
  return {static_cast<int>(dims.channels), static_cast<int>(dims.height),
          static_cast<int>(dims.width)};
}

// For each piece of the flat vector, the first value whose op has a tensor there.
std::vector<int> FirstUsers(const Graph& graph) {
  std::vector<int> users(FlatVector::PiecesOf({0, graph.layout.size()}).size());
  for (auto value = static_cast<int>(graph.values.size()); value-- > 0;) {
    const Range tensors = graph.values[value].tensors;
    for (int64_t tensor = tensors.lo; tensor < tensors.hi; ++tensor) {
      const Range pieces = FlatVector::PiecesOf(graph.layout.RangeOf(tensor));
      std::fill_n(users.begin() + pieces.lo, pieces.size(), value);
    }
  }
  return users;
}

}  // namespace

CudaEngine::CudaEngine(std::shared_ptr<const Graph> graph, Dataflow flow, CompileOptions options,
                       const std::vector<Gpu>& gpus, int index)
    : graph_(std::move(graph)),
      flow_(std::move(flow)),
      options_(std::move(options)),
      index_(index),
      rank_(RankOf(index, gpus)),
      lane_(gpus[rank_], options_.tf32),
      inputs_(lane_.gpu(), options_.LargestBatch() * graph_->values[0].dims.size()),
      labels_(lane_.gpu(), options_.LargestBatch()),
      values_(lane_.gpu(), options_.LargestBatch() * graph_->outputs()),
      class_weights_(lane_.gpu(), graph_->outputs()),
      scores_(lane_.gpu(), options_.LargestBatch()),
      outputs_(lane_.gpu().AllocatePinned<float>(options_.LargestBatch() * graph_->outputs())),
      uploaded_(lane_.gpu()),
      scored_(lane_.gpu()),
      copies_(lane_.gpu()) {
  for (const int64_t size : flow_.buffer_sizes) {
    buffers_.push_back(lane_.gpu().Allocate<float>(size * options_.LargestBatch()));
  }
  PlanStages();
}

void CudaEngine::PlanStages() {
  for (int i = 0; i <= Output(); ++i) {
    const Graph::Value& value = graph_->values[i];
    const int input = i == 0 ? 0 : value.inputs[0];
    const Site site{.lane = lane_,
                    .in = ImageOf(graph_->values[input].dims),
                    .out = ImageOf(value.dims),
                    .x = i == 0 ? inputs_.device.get() : ValueOf(input),
                    .y = ValueOf(i),
                    .dy = GradientOf(i),
                    .dx = BufferAt(flow_.placements[i].to_inputs[0]),
                    .x2 = i == 0 ? nullptr : ValueOf(value.inputs.back()),
                    .dx2 = BufferAt(flow_.placements[i].to_inputs[1]),
                    .trains = value.trains};
    stages_.push_back(
        {std::visit([&](const auto& op) { return Plan(op, site, options_); }, value.op)});
  }
  const std::vector<int> users = FirstUsers(*graph_);
  for (int64_t piece = 0; piece < std::ssize(users); ++piece) {
    stages_[users[piece]].pieces.push_back(piece);
  }
}

absl::StatusOr<Totals> CudaEngine::Train(const SliceTask& task, const Weights& weights,
                                         Buffer& gradient) {
  RETURN_IF_ERROR(CheckReady(options_.training_sizes, task.batch));
  const Replicas& replicas = *static_cast<const DeviceWeights&>(weights).replicas;
  FlatVector& vector = static_cast<DeviceBuffer&>(gradient).gradient->vector;
  Totals absences;
  const Pass pass{.layout = graph_->layout,
                  .examples = task.batch.size,
                  .weights = replicas.vectors[rank_].data(),
                  .gradients = vector.data(),
                  .step = task.step,
                  .slice = task.slice,
                  .totals = &absences};
  Forward(task.batch, pass, replicas.vectors[rank_]);
  Backward(pass, vector);
  ASSIGN_OR_RETURN(Totals totals, Finish(task.batch, replicas));
  return std::move(totals) + absences;
}

absl::StatusOr<Totals> CudaEngine::Evaluate(const Batch& batch, const Weights& weights,
                                            absl::Span<float> outputs) {
  RETURN_IF_ERROR(CheckReady(options_.evaluation_sizes, batch));
  const Replicas& replicas = *static_cast<const DeviceWeights&>(weights).replicas;
  const FlatVector& vector = replicas.vectors[rank_];
  Forward(batch, {graph_->layout, batch.size, vector.data()}, vector);
  if (!outputs.empty()) copies_.Copy(ValueOf(Output()), outputs_.get(), std::ssize(outputs));
  ASSIGN_OR_RETURN(Totals totals, Finish(batch, replicas));
  std::copy_n(outputs_.get(), outputs.size(), outputs.begin());
  return totals;
}

absl::Status CudaEngine::CheckReady(const std::set<int64_t>& planned, const Batch& batch) const {
  if (planned.contains(batch.size)) return lane_.gpu().status();
  return absl::InternalError(absl::StrCat("no plan for a slice of ", batch.size));
}

template <typename T>
const T* CudaEngine::Upload(const std::vector<T>& values, const Mirrored<T>& mirror) {
  if (values.empty()) return nullptr;
  std::ranges::copy(values, mirror.host.get());
  copies_.Copy(mirror.host.get(), mirror.device.get(), std::ssize(values));
  return mirror.device.get();
}

void CudaEngine::Forward(const Batch& batch, const Pass& pass, const FlatVector& weights) {
  Stream& compute = lane_.stream();
  Upload(batch.inputs, inputs_);
  const Scorer scorer{.loss = LossOf(*graph_),
                      .width = graph_->outputs(),
                      .outputs = ValueOf(Output()),
                      .labels = Upload(batch.labels, labels_),
                      .values = Upload(batch.values, values_),
                      .gradient = pass.training() ? GradientOf(Output()) : nullptr,
                      .scores = scores_.device.get(),
                      .smoothing = graph_->label_smoothing,
                      .class_weights = Upload(graph_->class_weights, class_weights_)};
  copies_.Record(uploaded_);

  compute.Wait(uploaded_);
  for (const Stage& stage : stages_) {
    for (const int64_t piece : stage.pieces) weights.Claim(piece, compute);
    stage.op->Forward(pass);
  }
  compute.Launch(batch.size, scorer);
  compute.Record(scored_);

  copies_.Wait(scored_);
  copies_.Copy(scores_.device.get(), scores_.host.get(), batch.size);
}

void CudaEngine::Backward(const Pass& pass, FlatVector& gradient) {
  Stream& compute = lane_.stream();
  for (int64_t piece = 0; piece < gradient.pieces(); ++piece) gradient.Claim(piece, compute);
  for (int i = Output(); i >= 0; --i) {
    const Stage& stage = stages_[i];
    if (GradientOf(i) != nullptr) stage.op->Backward(pass);
    for (const auto& [from, to, size] : flow_.placements[i].merges) {
      compute.Launch(pass.examples * size, Sum{BufferAt(to), BufferAt(from), BufferAt(to)});
    }
    for (const int64_t piece : stage.pieces) gradient.Release(piece, compute);
  }
}

absl::StatusOr<Totals> CudaEngine::Finish(const Batch& batch, const Replicas& replicas) {
  lane_.stream().Record(replicas.read_by_lane[index_]);
  copies_.Synchronize();
  RETURN_IF_ERROR(lane_.gpu().status());
  return TotalsOf(absl::MakeConstSpan(scores_.host.get(), batch.size));
}

float* CudaEngine::ValueOf(int value) const {
  return buffers_[flow_.placements[value].value].get();
}

float* CudaEngine::BufferAt(std::optional<int> buffer) const {
  return buffer ? buffers_[*buffer].get() : nullptr;
}

}  // namespace tally::cuda
