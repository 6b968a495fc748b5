#include "cuda/slice/slice_plan.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tally::cuda {
namespace {

Type TypeOf(const CompileOptions& options) {
  return options.precision == proto::BF16 ? Type::kBfloat16 : Type::kFloat;
}

// A last linear layer gives floats, since bf16 would leave a prediction three digits.
Type TypeOf(const Graph& graph, const CompileOptions& options, const Program::Array& array) {
  const GraphNode& last = graph.nodes.end()[-2];
  const bool is_prediction = graph.loss().Is("loss") && graph.loss().inputs[0] == array.value &&
                             !array.is_gradient && last.outputs[0] == array.value;
  const bool is_plain = last.Is("linear") && !last.then_adds() && !last.then_applies();
  return is_prediction && is_plain ? Type::kFloat : TypeOf(options);
}

std::vector<Reserved> ReserveBuffers(const GraphPlan& model, LaneResources& resources) {
  std::vector<Reserved> buffers;
  buffers.reserve(model.buffer_bytes.size());
  for (const int64_t bytes : model.buffer_bytes)
    buffers.push_back(resources.ReserveBySlice(bytes * model.options.LargestBatch()));
  return buffers;
}

Reserved ReserveRowGradient(const GraphPlan& model, LaneResources& resources) {
  const int64_t floats = model.options.LargestBatch() * model.graph.input_rows();
  return floats == 0 ? Reserved() : resources.ReserveBySlice(FloatBytes(floats));
}

// For an operator that can only write over a shared tensor's gradient.
class AddingToTensor final : public Operator {
 public:
  AddingToTensor(const OpSpec& spec, OperatorPtr writer, int tensor)
      : Operator(spec),
        writer_(std::move(writer)),
        tensor_(tensor),
        begun_(resources().ReserveFixed(FloatBytes(tensors().SizeOf(tensor)))) {}

  void Forward(const Pass& pass) override { writer_->Forward(pass); }
  void Backward(const Pass& pass) override {
    const int64_t size = tensors().SizeOf(tensor_);
    float* gradient = tensors().GradientFloats(tensor_);
    resources().stream().Copy(gradient, begun_.get<float>(), size);
    writer_->Backward(pass);
    Launch(Sum{Extent::Of(Type::kFloat, size), begun_.get(), gradient, gradient});
  }

 private:
  OperatorPtr writer_;
  int tensor_;
  Reserved begun_;
};

}  // namespace

std::shared_ptr<const GraphPlan> PlanForGpus(const Graph& graph, CompileOptions options) {
  // That is any captured graph. It has its loss, its masks and its counts among its floats.
  const bool needs_fp32 = std::ranges::any_of(
      graph.nodes, [](const GraphNode& node) { return OperatorOf(node).needs_fp32; });
  if (needs_fp32 && std::exchange(options.precision, proto::FP32) == proto::BF16)
    options.tf32 = true;
  const GraphPlan::Target target{[](const GraphNode& node) { return OperatorOf(node).adds_to_dx; },
                                 [&](const Graph& fused, const Program::Array& array) {
                                   return BytesOf(TypeOf(fused, options, array));
                                 }};
  return std::make_shared<const GraphPlan>(graph, options, target);
}

std::vector<Range> BandsOf(const GraphPlan& plan) {
  std::vector<Range> ranges(plan.bands.size());
  std::ranges::transform(plan.bands, ranges.begin(), &Band::floats);
  return ranges;
}

SlicePlan::SlicePlan(std::shared_ptr<const GraphPlan> model, const Gpu& gpu,
                     ProfileHook profile_hook)
    : model_(std::move(model)),
      profile_hook_(std::move(profile_hook)),
      resources_(gpu),
      tensors_(model_->graph.layout, resources_),
      buffers_(ReserveBuffers(*model_, resources_)),
      arguments_on_host_(gpu.AllocatePinned<SliceArguments>(1)),
      slice_{
          resources_.ReserveFixed(sizeof(SliceArguments)),
          resources_.ReserveBySlice(FloatBytes(model_->options.LargestBatch() *
                                               std::max<int64_t>(model_->graph.kept_outputs(), 1))),
          {gpu, model_->options.LargestBatch() * model_->graph.positions()},
          Event(gpu),
          ReserveRowGradient(*model_, resources_)},
      executor_(*model_, *this) {
  for (size_t band = 0; band < model_->bands.size(); ++band) written_.emplace_back(gpu);
}

std::unique_ptr<OpKernel<Pass>> SlicePlan::Plan(const Program& program, const Program::Call& call,
                                                SliceKind kind) {
  const GraphNode& node = *call.node;
  const OperatorEntry& entry = OperatorOf(node);
  const CompileOptions& options = model_->options;
  const auto locate = [&](int array) { return buffers_[program.arrays[array].buffer]; };
  const auto first_type = [&](const std::vector<int>& arrays) {
    return arrays.empty() ? TypeOf(options)
                          : TypeOf(*program.graph, options, program.arrays[arrays[0]]);
  };
  const OpSpec spec{OpSpec::Of(call, kind, entry.adds_to_tensors, locate),
                    resources_,
                    tensors_,
                    slice_,
                    options,
                    TypeOf(options),
                    first_type(call.x),
                    first_type(call.y)};

  const std::string name = node.Name();
  const ErrorPlace place(name);
  OperatorPtr planned = entry.plan(spec);
  if (planned->is_slow() && std::ranges::count(slow_layers_, name) == 0)
    slow_layers_.push_back(name);
  if (entry.adds_to_tensors) return planned;
  for (const int tensor : call.begun_tensors)
    planned = std::make_unique<AddingToTensor>(spec, std::move(planned), tensor);
  return planned;
}

std::vector<std::string> SlicePlan::Warnings() const {
  std::vector<std::string> warnings;
  warnings.reserve(slow_layers_.size());
  for (const std::string& name : slow_layers_) {
    warnings.push_back(
        absl::StrCat("NVIDIA's libraries have no repeatable way to compute ", name,
                     ", so it takes tally's slow one; another shape or precision may avoid that"));
  }
  return warnings;
}

void SlicePlan::Allocate() {
  resources_.Allocate();
  tensors_.Start(BandsOf(*model_));
}

void SlicePlan::QueuePiece(const std::string& name, bool is_backward,
                           absl::FunctionRef<void()> queue) {
  const ErrorPlace place(name);
  queue();
  if (profile_hook_) profile_hook_(stream(), name + (is_backward ? " backward" : " forward"));
  if (!stream().capturing()) stream().Synchronize();
}

void SlicePlan::Run(const GraphNode& node, bool is_backward, absl::FunctionRef<void()> kernel) {
  QueuePiece(node.Name(), is_backward, kernel);
}

void SlicePlan::FinishBand(int64_t band, const Pass& /*pass*/) {
  QueuePiece("the weights", /*is_backward=*/true,
             [&] { tensors_.WriteGradients(band, slice_.arguments.get<SliceArguments>()); });
  if (band > 0) stream().Record(written_[band]);
}

void SlicePlan::Queue(Pass pass) {
  auto* arguments = slice_.arguments.get<SliceArguments>();
  if (profile_hook_) profile_hook_(stream(), "the start");
  QueuePiece("the weights", /*is_backward=*/false, [&] {
    stream().Copy(arguments_on_host_.get(), arguments, 1);
    tensors_.ReadWeights(arguments);
  });
  executor_.Run(pass, pass);
}

}  // namespace tally::cuda
