#include "cuda/slice/engine.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"

namespace tally::cuda {

CudaEngine::CudaEngine(std::shared_ptr<const GraphPlan> model, int rank,
                       std::unique_ptr<SlicePlan> plan)
    : model_(std::move(model)),
      rank_(rank),
      batch_(plan->stream().gpu(),
             DeviceBatch::Shape::Of(model_->graph, model_->options.LargestBatch())),
      outputs_(plan->stream().gpu().AllocatePinned<float>(
          model_->options.LargestBatch() *
          std::max({model_->graph.kept_outputs(), model_->graph.input_rows(), int64_t{1}}))),
      plan_(std::move(plan)) {}

absl::StatusOr<Totals> CudaEngine::Train(const SliceTask& task, const Weights& weights,
                                         Buffer& gradient) {
  const Pass pass{task.batch.size, /*training=*/true};
  RETURN_IF_ERROR(CheckReady(pass));
  Gradient& flat = *static_cast<DeviceBuffer&>(gradient).gradient;
  const std::vector<Event>& bands = flat.last_uses();
  for (const Event& use : bands) plan_->stream().Wait(use);
  Launch(pass, task.batch, weights,
         {.gradient = flat.data(), .step = task.step.value(), .slice = task.slice});

  // A graph can record only its own events, so another stream passes them on.
  plan_->stream().Record(bands[0]);
  for (size_t band = bands.size(); --band > 0;) {
    flat.stream.Wait(plan_->written(band));
    flat.stream.Record(bands[band]);
  }
  Download(plan_->row_gradient(), task.row_gradient);
  ASSIGN_OR_RETURN(Totals totals, Finish(pass));
  CopyOutputs(plan_->scores(), task.outputs);
  return totals;
}

absl::StatusOr<Totals> CudaEngine::Evaluate(const Batch& batch, const Weights& weights,
                                            absl::Span<float> outputs) {
  const Pass pass{batch.size, /*training=*/false};
  RETURN_IF_ERROR(CheckReady(pass));
  Launch(pass, batch, weights, {});
  Download(plan_->outputs(), outputs);
  return Finish(pass);
}

void CudaEngine::Download(const float* from, absl::Span<float> to) {
  if (to.empty()) return;
  plan_->stream().Copy(from, outputs_.get(), std::ssize(to));
  plan_->stream().Synchronize();
  std::copy_n(outputs_.get(), to.size(), to.begin());
}

absl::Status CudaEngine::CheckReady(Pass pass) const {
  RETURN_IF_ERROR(plan_->CheckPlanned(pass));
  return gpu().status();
}

const DeviceBatch& CudaEngine::OnThisGpu(const Batch& batch) {
  const auto* staged = static_cast<const DeviceBatch*>(batch.staged.get());
  if (staged != nullptr && staged->IsOn(gpu())) return *staged;
  if (staged == nullptr) batch_.Fill(batch);
  batch_.Upload(staged == nullptr ? batch_ : *staged);
  return batch_;
}

void CudaEngine::Launch(Pass pass, const Batch& batch, const Weights& weights,
                        SliceArguments arguments) {
  const auto& version = static_cast<const DeviceWeights&>(weights);
  const bool is_known = std::exchange(stamp_, version.stamp) == version.stamp;
  arguments.weights = is_known ? nullptr : version.location.on(rank_);
  arguments.rounds_weights = version.rounds;
  OnThisGpu(batch).PointTo(arguments);
  plan_->SetArguments(arguments);
  const auto graph = graphs_.find(pass);
  graph == graphs_.end() ? plan_->Queue(pass) : plan_->stream().Launch(graph->second);
}

absl::StatusOr<Totals> CudaEngine::Finish(Pass pass) {
  plan_->scored().Synchronize();
  if (!graphs_.contains(pass)) graphs_[pass] = plan_->stream().Capture([&] { plan_->Queue(pass); });
  RETURN_IF_ERROR(gpu().status());
  return TotalsOf(model_->graph, pass, plan_->scores());
}

}  // namespace tally::cuda
