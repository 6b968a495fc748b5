#include "cuda/slice/slice_plan.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "model/bands.h"
#include "model/fusion.h"
#include "model/loss.h"

namespace tally::cuda {

Model::Model(const Graph& whole, CompileOptions given)
    : options(std::move(given)),
      graph(Fuse(whole, {.additions = true})),
      flow(PlanDataflow(graph)) {
  for (const Band& band : CutIntoBands(whole, options.least_band)) bands.push_back(band.floats);
}

SlicePlan::SlicePlan(std::shared_ptr<const Model> model, const Gpu& gpu, ProfileHook profile_hook)
    : model_(std::move(model)),
      profile_hook_(std::move(profile_hook)),
      type_(model_->options.precision == proto::BF16 ? Type::kBfloat16 : Type::kFloat),
      resources_(gpu),
      tensors_(graph().layout, resources_),
      arguments_on_host_(gpu.AllocatePinned<SliceArguments>(1)),
      arguments_(resources_.ReserveFixed(sizeof(SliceArguments))),
      class_weights_(gpu, graph().outputs()),
      scores_(gpu, model_->options.LargestBatch()),
      scored_(gpu) {
  const int64_t examples = model_->options.LargestBatch();
  for (const int64_t size : model_->flow.buffer_sizes) {
    buffers_.push_back(resources_.ReserveBySlice(examples * size * BytesOf(type_)));
  }
  outputs_ = ValueOf(Last());
  output_gradient_ = GradientOf(Last());
  if (type_ != Type::kFloat) {
    outputs_ = resources_.ReserveBySlice(FloatBytes(examples * graph().outputs()));
    if (output_gradient_)
      output_gradient_ = resources_.ReserveBySlice(FloatBytes(examples * graph().outputs()));
    // bf16 would leave a prediction three digits.
    const Graph::Value& last = graph().values.back();
    ends_in_floats_ = std::holds_alternative<op::Linear>(last.op) && !last.then_relu;
  }
  PlanStages();
  PlanBands();
}

void SlicePlan::PlanStages() {
  for (int i = 0; i <= Last(); ++i) {
    const Graph::Value& value = graph().values[i];
    const Dataflow::Placement& placement = model_->flow.placements[i];
    const int input = i == 0 ? 0 : value.inputs[0];
    const bool gives_floats = i == Last() && ends_in_floats_;
    const OpSpec spec{.resources = resources_,
                      .tensors = tensors_,
                      .options = model_->options,
                      .in = graph().values[input].dims,
                      .out = value.dims,
                      .type = type_,
                      .y_type = gives_floats ? Type::kFloat : type_,
                      .x = i == 0 ? arguments_ : ValueOf(input),
                      .y = gives_floats ? outputs_ : ValueOf(i),
                      .dy = GradientOf(i),
                      .dx = BufferAt(placement.to_inputs[0]),
                      .x2 = value.inputs.size() == 2 ? ValueOf(value.inputs[1]) : Reserved(),
                      .dx2 = BufferAt(placement.to_inputs[1]),
                      .trains = value.trains,
                      .then_relu = value.then_relu};
    Stage& stage = stages_.emplace_back(graph().NameOf(i));
    const ErrorPlace place(stage.name);
    stage.op = std::visit([&](const auto& op) { return Plan(op, spec); }, value.op);
  }
}

// Fusion may have moved a layer behind some whose tensors come later.
void SlicePlan::PlanBands() {
  for (size_t band = model_->bands.size(); band-- > 0;) {
    const auto reaches_band = [&](const Graph::Value& value) {
      return band == 0 || (!value.tensors.empty() &&
                           graph().layout.RangeOf(static_cast<int>(value.tensors.lo)).lo >=
                               model_->bands[band].lo);
    };
    stages_[std::ranges::find_if(graph().values, reaches_band) - graph().values.begin()]
        .finishes.push_back(band);
    written_.emplace_back(resources_.gpu());
  }
}

std::vector<std::string> SlicePlan::Warnings() const {
  std::vector<std::string> warnings;
  for (const Stage& stage : stages_) {
    if (!stage.op->is_slow()) continue;
    warnings.push_back(
        absl::StrCat("NVIDIA's libraries have no repeatable way to compute ", stage.name,
                     ", so it takes tally's slow one; another shape or precision may avoid that"));
  }
  return warnings;
}

void SlicePlan::Allocate() {
  resources_.Allocate();
  tensors_.Start(model_->bands);
  const std::vector<float>& class_weights = graph().class_weights;
  if (!resources_.gpu().status().ok() || class_weights.empty()) return;
  std::ranges::copy(class_weights, class_weights_.host.get());
  class_weights_.Upload(stream(), std::ssize(class_weights));
}

Totals SlicePlan::Prepare(const SliceTask& task) const {
  Totals totals;
  for (const Stage& stage : stages_) stage.op->Prepare(task, totals);
  return totals;
}

void SlicePlan::QueuePiece(const std::string& name, const char* direction,
                           absl::FunctionRef<void()> queue) {
  const ErrorPlace place(name);
  queue();
  if (profile_hook_) profile_hook_(stream(), absl::StrCat(name, " ", direction));
  if (!stream().capturing()) stream().Synchronize();
}

void SlicePlan::Queue(Pass pass) {
  auto* arguments = arguments_.get<SliceArguments>();
  if (profile_hook_) profile_hook_(stream(), "the start");
  QueuePiece("the weights", "forward", [&] {
    stream().Copy(arguments_on_host_.get(), arguments, 1);
    tensors_.ReadWeights(arguments);
  });
  for (const Stage& stage : stages_)
    QueuePiece(stage.name, "forward", [&] { stage.op->Forward(pass); });
  QueuePiece("the loss", "forward", [&] { QueueLoss(pass); });
  if (pass.training) QueueBackward(pass);
}

void SlicePlan::QueueLoss(Pass pass) {
  const auto size = static_cast<int>(pass.examples * graph().outputs());
  float* gradient = pass.training ? output_gradient_.get<float>() : nullptr;
  const bool converts = type_ != Type::kFloat;
  if (converts && !ends_in_floats_) {
    stream().Launch(
        Transpose{size, 1, 1, {ValueOf(Last()).get(), type_}, {outputs_.get(), Type::kFloat}});
  }
  const Scorer scorer{
      .loss = LossOf(graph()),
      .width = graph().outputs(),
      .outputs = outputs(),
      .gradient = gradient,
      .smoothing = graph().label_smoothing,
      .class_weights = graph().class_weights.empty() ? nullptr : class_weights_.device.get()};
  stream().Launch(ScoreExamples{static_cast<int>(pass.examples), scorer,
                                arguments_.get<SliceArguments>(), scores_.device.get()});
  scores_.Download(stream(), pass.examples);
  stream().Record(scored_);
  if (converts && gradient != nullptr) {
    stream().Launch(
        Transpose{size, 1, 1, {gradient, Type::kFloat}, {GradientOf(Last()).get(), type_}});
  }
}

void SlicePlan::QueueBackward(Pass pass) {
  for (int i = Last(); i >= 0; --i) {
    const Stage& stage = stages_[i];
    if (GradientOf(i)) {
      QueuePiece(stage.name, "backward", [&] {
        stage.op->Backward(pass);
        for (const auto& [from, to, size] : model_->flow.placements[i].merges) {
          stream().Launch(Sum{Extent::Of(type_, pass.examples * size), buffers_[to].get(),
                              buffers_[from].get(), buffers_[to].get()});
        }
      });
    }
    for (const size_t band : stage.finishes) {
      QueuePiece("the weights", "backward",
                 [&] { tensors_.WriteGradients(band, arguments_.get<SliceArguments>()); });
      if (band > 0) stream().Record(written_[band]);
    }
  }
}

}  // namespace tally::cuda
