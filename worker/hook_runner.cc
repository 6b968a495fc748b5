#include "worker/hook_runner.h"

#include <utility>

#include "common/protocol/wire.h"

namespace tally {

HookCall& HookRunner::CallFor(Version version) {
  if (!call_ || Version(call_->request.version()) != version) {
    call_.emplace().request.set_version(version.value());
    requested_ = false;
  }
  return *call_;
}

void HookRunner::OnOutputs(const proto::SliceEvaluated& label, Payload outputs) {
  CallFor(Version(label.version())).outputs[{label.ema(), label.slice()}] = std::move(outputs);
}

absl::Status HookRunner::OnRequest(const proto::RunHooks& request) {
  const Version version(request.version());
  if (!workload_.run_hooks || !workload_.plan.intervals.RunsHooks(version))
    return Malformed("that version has no hooks");
  CallFor(version).request = request;
  requested_ = true;
  return absl::OkStatus();
}

void HookRunner::OnDecision(const proto::Decision& decision) {
  decided_ = Version(decision.version());
  OnGone(*decided_);
  if (workload_.on_loop_state)
    workload_.on_loop_state(*decided_, {decision.state().begin(), decision.state().end()});
}

void HookRunner::OnLoopState(Version version, LoopState state) const {
  if (workload_.on_loop_state && decided_ != version)
    workload_.on_loop_state(version, std::move(state));
}

void HookRunner::OnGone(Version version) {
  if (call_ && Version(call_->request.version()) <= version) call_.reset();
}

void HookRunner::RollBack() {
  call_.reset();
  decided_.reset();
}

std::optional<Version> HookRunner::wanted() const {
  return call_ && requested_ ? std::optional(Version(call_->request.version())) : std::nullopt;
}

void HookRunner::Advance() {
  const std::optional<Version> version = wanted();
  if (!version || running_) return;
  if (answer_ && Version(answer_->version()) == *version) {
    call_.reset();
    return on_decided_(*answer_);
  }
  if (!versions_.IsWhole(*version) ||
      versions_.LoadedPasses(0, *version) < workload_.parts[0].passes()) {
    return;
  }
  running_ = true;
  out_.Start(
      {TaskKind::kCompute, "hooks"},
      [&run = workload_.run_hooks, call = *call_, weights = versions_.Use(0, *version)] {
        return run(call, *weights);
      },
      [this, version = *version](absl::StatusOr<proto::Decision> decision) {
        running_ = false;
        if (absl::IsDataLoss(decision.status())) return;
        if (!decision.ok()) {
          call_.reset();
          return on_decided_(decision);
        }
        answer_ = *std::move(decision);
        answer_->set_version(version.value());
      });
}

}  // namespace tally
