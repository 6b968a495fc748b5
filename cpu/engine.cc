#include "cpu/engine.h"

#include <algorithm>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "common/numbers/vector_add.h"
#include "model/loss.h"

namespace tally::cpu {

CpuEngine::CpuEngine(std::shared_ptr<const Graph> graph, Dataflow flow, std::vector<Band> bands,
                     const CompileOptions& options, int lane, Packings& packings,
                     std::shared_ptr<ThreadTeam> team)
    : graph_(std::move(graph)),
      flow_(std::move(flow)),
      bands_(std::move(bands)),
      team_(std::move(team)),
      scores_(options.LargestBatch()) {
  for (const int64_t size : flow_.buffer_sizes) {
    buffers_.push_back(
        options.workspace->Get(lane, buffers_.size(), size * options.LargestBatch()));
  }
  const PlanContext context{packings, options};
  for (const int64_t examples : options.training_sizes) AddPlan(examples, true, context);
  for (const int64_t examples : options.evaluation_sizes) AddPlan(examples, false, context);
  unfolded_ = packings.WrittenRanges(graph_->layout, /*with_folded=*/false);
}

void CpuEngine::AddPlan(int64_t examples, bool training, PlanContext context) {
  Plan& plan = plans_[{examples, training}];
  for (int i = 1; i <= Output(); ++i) {
    const Graph::Value& value = graph_->values[i];
    const Dataflow::Placement& placement = flow_.placements[i];
    const auto gradient = [&](std::optional<int> buffer) {
      return training && buffer ? buffers_[*buffer].get() : nullptr;
    };
    const bool adds_to_dx = AddsToInputGradient(i);
    const OpSpec spec{.examples = examples,
                      .training = training,
                      .in = graph_->values[value.inputs[0]].dims,
                      .out = value.dims,
                      .x = ValueOf(value.inputs[0]),
                      .y = ValueOf(i),
                      .dy = gradient(placement.gradient),
                      .dx = gradient(adds_to_dx ? placement.merges[0].to : placement.to_inputs[0]),
                      .x2 = value.inputs.size() > 1 ? ValueOf(value.inputs[1]) : nullptr,
                      .dx2 = gradient(placement.to_inputs[1]),
                      .trains = training && value.trains,
                      .then_relu = value.then_relu,
                      .adds_to_dx = adds_to_dx};
    plan.push_back(
        std::visit(absl::Overload{[](op::Input) { return std::unique_ptr<Kernel>(); },
                                  [&](const auto& op) { return PlanKernel(op, spec, context); }},
                   value.op));
  }
}

absl::StatusOr<Totals> CpuEngine::Train(const SliceTask& task, const Weights& weights,
                                        Buffer& gradient) {
  absl::InlinedVector<float*, 8> onto;
  for (Buffer* addend : task.onto) onto.push_back(static_cast<HostBuffer*>(addend)->floats.get());
  return Run(task.batch,
             {.layout = graph_->layout,
              .weights = static_cast<const HostWeights&>(weights),
              .gradients = static_cast<HostBuffer&>(gradient).floats.get(),
              .step = task.step,
              .slice = task.slice,
              .totals = &totals_,
              .onto = onto},
             task.partial.value_or(PartialPass{AllBands(), AllBands()}));
}

absl::StatusOr<Totals> CpuEngine::Evaluate(const Batch& batch, const Weights& weights,
                                           absl::Span<float> outputs) {
  absl::StatusOr<Totals> totals = Run(
      batch, {graph_->layout, static_cast<const HostWeights&>(weights)}, {.forward = AllBands()});
  if (totals.ok()) std::copy_n(ValueOf(Output()), outputs.size(), outputs.begin());
  return totals;
}

absl::StatusOr<Totals> CpuEngine::Run(const Batch& batch, const Pass& pass, PartialPass partial) {
  const auto plan = plans_.find({batch.size, pass.gradients != nullptr});
  if (plan == plans_.end()) {
    return absl::InternalError(absl::StrCat("no plan for a slice of ", batch.size));
  }
  const SliceOfTeam slice(*team_);
  for (int64_t band = partial.forward.lo; band < partial.forward.hi; ++band)
    Forward(plan->second, pass, batch, band);
  for (int64_t band = partial.backward.hi; band-- > partial.backward.lo;)
    Backward(plan->second, pass, batch.size, bands_[band]);
  return totals_;
}

void CpuEngine::Forward(const Plan& plan, const Pass& pass, const Batch& batch, int64_t band) {
  if (band == 0) {
    totals_ = {};
    std::ranges::copy(batch.inputs, ValueOf(0));
  }
  const Range values = bands_[band].values;
  for (int64_t i = values.lo; i < values.hi; ++i) plan[i - 1]->Forward(pass);
  if (values.hi <= Output()) return;
  ScoreOutputs(batch, pass.gradients != nullptr);
  totals_ = TotalsOf(absl::MakeConstSpan(scores_).first(batch.size)) + totals_;
}

void CpuEngine::Backward(const Plan& plan, const Pass& pass, int64_t examples, const Band& band) {
  for (auto i = static_cast<int>(band.values.hi); i-- > band.values.lo;) {
    if (GradientOf(i) == nullptr) continue;
    plan[i - 1]->Backward(pass);
    if (AddsToInputGradient(i)) continue;
    for (const Dataflow::Merge& merge : flow_.placements[i].merges) {
      ForEachPiece(examples * merge.size, [&](int64_t at, int64_t size) {
        float* sum = &buffers_[merge.to][at];
        VectorAdd(sum, &buffers_[merge.from][at], size, sum);
      });
    }
  }
  if (pass.onto.empty()) return;
  for (const Range range : unfolded_) pass.Fold(range.Within(band.floats));
}

void CpuEngine::ScoreOutputs(const Batch& batch, bool training) {
  const Scorer score{
      .loss = LossOf(*graph_),
      .width = graph_->outputs(),
      .outputs = ValueOf(Output()),
      .labels = batch.labels.empty() ? nullptr : batch.labels.data(),
      .values = batch.values.empty() ? nullptr : batch.values.data(),
      .gradient = training ? GradientOf(Output()) : nullptr,
      .smoothing = graph_->label_smoothing,
      .class_weights = graph_->class_weights.empty() ? nullptr : graph_->class_weights.data()};
  ParallelForRanges(batch.size, 512 / score.width, [&](Range examples) {
    for (int64_t i = examples.lo; i < examples.hi; ++i) scores_[i] = score(i);
  });
}

// That spares the merge its own pass.
bool CpuEngine::AddsToInputGradient(int value) const {
  const Op& op = graph_->values[value].op;
  return !flow_.placements[value].merges.empty() &&
         (std::holds_alternative<op::Conv>(op) || std::holds_alternative<op::Linear>(op));
}

float* CpuEngine::ValueOf(int value) const { return buffers_[flow_.placements[value].value].get(); }

float* CpuEngine::GradientOf(int value) const {
  const std::optional<int> buffer = flow_.placements[value].gradient;
  return buffer ? buffers_[*buffer].get() : nullptr;
}

}  // namespace tally::cpu
