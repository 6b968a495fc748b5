#include "tests/simulator/toy_hooks.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "worker/attached/loop_states.h"

namespace tally::simulator {
namespace {

constexpr const char* kRate = "param_groups[0].lr";

class CarryingEngine final : public Engine {
 public:
  CarryingEngine(std::unique_ptr<Engine> engine, std::shared_ptr<attached::LoopStates> states)
      : engine_(std::move(engine)), states_(std::move(states)) {}

  absl::StatusOr<Totals> Train(const SliceTask& task, const Weights& weights,
                               Buffer& gradient) override {
    ASSIGN_OR_RETURN(Totals totals, engine_->Train(task, weights, gradient));
    const LoopState state = states_->Of(task.step);
    proto::Changes changes;
    changes.mutable_state()->insert(state.begin(), state.end());
    *changes.mutable_settings() = changes.state();
    totals.changes = std::make_shared<proto::Changes>(std::move(changes));
    return totals;
  }

  absl::StatusOr<Totals> Evaluate(const Batch& batch, const Weights& weights,
                                  absl::Span<float> outputs) override {
    return engine_->Evaluate(batch, weights, outputs);
  }

 private:
  const std::unique_ptr<Engine> engine_;
  const std::shared_ptr<attached::LoopStates> states_;
};

proto::Decision Decide(const HookCall& call, Version last) {
  std::string told = call.request.line();
  for (const auto& [name, value] : call.request.state()) absl::StrAppend(&told, name, value);
  for (const auto& [key, outputs] : call.outputs) absl::AppendCordToString(outputs, &told);
  const double share = static_cast<uint32_t>(absl::ComputeCrc32c(told)) / 0x1p32;
  proto::Decision decision;
  (*decision.mutable_state())[kRate] = 0.01 * share;
  (*decision.mutable_logged())["share"] = share;
  if (call.request.evaluated())
    (*decision.mutable_scores())["outputs"] = static_cast<double>(call.outputs.size());
  decision.set_stop(Version(call.request.version()) == last);
  return decision;
}

}  // namespace

void AddToyHooks(Workload& workload, Version last, std::function<void(Version)> on_call) {
  const auto states = std::make_shared<attached::LoopStates>();
  workload.on_loop_state = std::bind_front(&attached::LoopStates::Add, states);
  Workload::Part& part = workload.parts[0];
  for (std::unique_ptr<Engine>& engine : part.compiled.engines)
    engine = std::make_unique<CarryingEngine>(std::move(engine), states);
  part.evaluate = [plain = part.evaluate](int engine, const Batch& batch, const Weights& weights) {
    absl::StatusOr<Evaluated> result = plain(engine, batch, weights);
    if (result.ok()) result->outputs = absl::StrCat(result->totals.loss);
    return result;
  };
  workload.run_hooks = [last, on_call = std::move(on_call)](const HookCall& call,
                                                            const Weights& /*weights*/) {
    on_call(Version(call.request.version()));
    return Decide(call, last);
  };
}

}  // namespace tally::simulator
