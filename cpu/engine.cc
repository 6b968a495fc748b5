#include "cpu/engine.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "common/base/errors.h"
#include "common/numbers/vector_add.h"
#include "cpu/ops/families.h"
#include "cpu/scratch.h"

namespace tally::cpu {
namespace {

std::vector<Floats> BuffersFor(const GraphPlan& plan, int lane) {
  std::vector<Floats> buffers;
  for (const int64_t bytes : plan.buffer_bytes) {
    const int64_t floats = CeilDiv(bytes * plan.options.LargestBatch(), sizeof(float));
    buffers.push_back(plan.options.workspace->Get(lane, buffers.size(), floats));
  }
  return buffers;
}

// For a kernel that can only write over a shared tensor's gradient.
class AddingToTensor final : public Kernel {
 public:
  AddingToTensor(std::unique_ptr<Kernel> kernel, int tensor)
      : kernel_(std::move(kernel)), tensor_(tensor) {}

  void Forward(const Pass& pass) override { kernel_->Forward(pass); }
  void Backward(const Pass& pass) override {
    const int64_t size = pass.layout.RangeOf(tensor_).size();
    float* gradient = pass.Gradient(tensor_);
    const Scratch begun(size);
    CopyArray(gradient, size, begun.data());
    kernel_->Backward(pass);
    VectorAdd(begun.data(), gradient, size, gradient);
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  int tensor_;
};

}  // namespace

CpuEngine::CpuEngine(std::shared_ptr<const GraphPlan> plan, int lane, Packings& packings,
                     std::shared_ptr<ThreadTeam> team)
    : plan_(std::move(plan)),
      team_(std::move(team)),
      packings_(packings),
      scores_(plan_->options.LargestBatch() * plan_->graph.positions()),
      buffers_(BuffersFor(*plan_, lane)),
      executor_(*plan_, *this),
      unfolded_(packings.WrittenRanges(plan_->graph.layout, /*with_folded=*/false)) {}

std::unique_ptr<Kernel> CpuEngine::Plan(const Program& program, const Program::Call& call,
                                        SliceKind kind) {
  const KernelEntry& entry = KernelOf(*call.node);
  const OpSpec spec{
      OpSpec::Of(call, kind, entry.adds_to_tensors, [&](int array) { return At(program, array); })};
  std::unique_ptr<Kernel> kernel = entry.plan(spec, {packings_, plan_->options});
  if (entry.adds_to_tensors) return kernel;
  for (const int tensor : call.begun_tensors)
    kernel = std::make_unique<AddingToTensor>(std::move(kernel), tensor);
  return kernel;
}

void CpuEngine::FinishBand(int64_t band, const Pass& pass) {
  if (pass.onto.empty()) return;
  for (const Range range : unfolded_) pass.Fold(range.Within(plan_->bands[band].floats));
}

absl::StatusOr<Totals> CpuEngine::Train(const SliceTask& task, const Weights& weights,
                                        Buffer& gradient) {
  const SliceKind kind{task.batch.size, /*training=*/true};
  RETURN_IF_ERROR(executor_.CheckPlanned(kind));
  absl::InlinedVector<float*, 8> onto;
  for (Buffer* addend : task.onto) onto.push_back(static_cast<HostBuffer*>(addend)->floats.get());
  const SliceOfTeam slice(*team_);
  executor_.Run(kind,
                {.layout = plan_->graph.layout,
                 .weights = static_cast<const HostWeights&>(weights),
                 .batch = task.batch,
                 .scores = scores_.data(),
                 .gradients = static_cast<HostBuffer&>(gradient).floats.get(),
                 .step = task.step,
                 .slice = task.slice,
                 .onto = onto,
                 .row_gradient = task.row_gradient},
                task.partial);
  if (!task.partial || task.partial->forward.Contains(std::ssize(plan_->bands) - 1))
    totals_ = TotalsOf(plan_->graph, kind, scores_.data());
  CopyOutputs(scores_.data(), task.outputs);
  return totals_;
}

absl::StatusOr<Totals> CpuEngine::Evaluate(const Batch& batch, const Weights& weights,
                                           absl::Span<float> outputs) {
  const SliceKind kind{batch.size, /*training=*/false};
  RETURN_IF_ERROR(executor_.CheckPlanned(kind));
  const SliceOfTeam slice(*team_);
  executor_.Run(
      kind, {plan_->graph.layout, static_cast<const HostWeights&>(weights), batch, scores_.data()});
  const Program& program = plan_->evaluation;
  std::copy_n(At(program, program.calls.back().x[0]), outputs.size(), outputs.begin());
  return TotalsOf(plan_->graph, kind, scores_.data());
}

}  // namespace tally::cpu
