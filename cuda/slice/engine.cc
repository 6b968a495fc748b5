#include "cuda/slice/engine.h"

#include <algorithm>
#include <utility>

#include "common/base/errors.h"
#include "model/loss.h"

namespace tally::cuda {

CudaEngine::CudaEngine(std::shared_ptr<const Model> model, int rank,
                       std::unique_ptr<SlicePlan> plan)
    : model_(std::move(model)),
      rank_(rank),
      batch_(plan->stream().gpu(),
             DeviceBatch::Shape::Of(model_->graph, model_->options.LargestBatch())),
      outputs_(plan->stream().gpu().AllocatePinned<float>(model_->options.LargestBatch() *
                                                          model_->graph.outputs())),
      plan_(std::move(plan)) {}

absl::StatusOr<Totals> CudaEngine::Train(const SliceTask& task, const Weights& weights,
                                         Buffer& gradient) {
  const Pass pass{task.batch.size, /*training=*/true};
  RETURN_IF_ERROR(CheckReady(pass));
  const Totals absences = plan_->Prepare(task);
  Gradient& flat = *static_cast<DeviceBuffer&>(gradient).gradient;
  const std::vector<Event>& bands = flat.last_uses();
  for (const Event& use : bands) plan_->stream().Wait(use);
  Launch(pass, task.batch, weights, flat.data());

  // A graph can record only its own events, so another stream passes them on.
  plan_->stream().Record(bands[0]);
  for (size_t band = bands.size(); --band > 0;) {
    flat.stream.Wait(plan_->written(band));
    flat.stream.Record(bands[band]);
  }
  ASSIGN_OR_RETURN(Totals totals, Finish(pass));
  return std::move(totals) + absences;
}

absl::StatusOr<Totals> CudaEngine::Evaluate(const Batch& batch, const Weights& weights,
                                            absl::Span<float> outputs) {
  const Pass pass{batch.size, /*training=*/false};
  RETURN_IF_ERROR(CheckReady(pass));
  Launch(pass, batch, weights, nullptr);
  if (!outputs.empty()) {
    plan_->stream().Copy(plan_->outputs(), outputs_.get(), std::ssize(outputs));
    plan_->stream().Synchronize();
    std::copy_n(outputs_.get(), outputs.size(), outputs.begin());
  }
  return Finish(pass);
}

absl::Status CudaEngine::CheckReady(Pass pass) const {
  const CompileOptions& options = model_->options;
  if ((pass.training ? options.training_sizes : options.evaluation_sizes).contains(pass.examples))
    return gpu().status();
  return absl::InternalError(absl::StrCat("no plan for a slice of ", pass.examples));
}

const DeviceBatch& CudaEngine::OnThisGpu(const Batch& batch) {
  const auto* staged = static_cast<const DeviceBatch*>(batch.staged.get());
  if (staged != nullptr && staged->IsOn(gpu())) return *staged;
  if (staged == nullptr) batch_.Fill(batch);
  batch_.Upload(staged == nullptr ? batch_ : *staged);
  return batch_;
}

void CudaEngine::Launch(Pass pass, const Batch& batch, const Weights& weights, float* gradient) {
  const auto& version = static_cast<const DeviceWeights&>(weights);
  const bool is_known = std::exchange(stamp_, version.stamp) == version.stamp;
  SliceArguments arguments{.weights = is_known ? nullptr : version.location.on(rank_),
                           .rounds_weights = version.rounds,
                           .gradient = gradient};
  OnThisGpu(batch).PointTo(arguments);
  plan_->SetArguments(arguments);
  const auto graph = graphs_.find(pass);
  graph == graphs_.end() ? plan_->Queue(pass) : plan_->stream().Launch(graph->second);
}

absl::StatusOr<Totals> CudaEngine::Finish(Pass pass) {
  plan_->scored().Synchronize();
  if (!graphs_.contains(pass)) graphs_[pass] = plan_->stream().Capture([&] { plan_->Queue(pass); });
  RETURN_IF_ERROR(gpu().status());
  return TotalsOf(absl::MakeConstSpan(plan_->scores(), pass.examples));
}

}  // namespace tally::cuda
