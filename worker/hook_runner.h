#pragma once

#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "worker/held_versions.h"
#include "worker/workload.h"

namespace tally {

// A worker's part in an attached program's hooks. It runs them when it is asked to, and holds each
// step back until the hooks before it have decided, wherever those have run.
class HookRunner {
 public:
  using OnDecided = std::function<void(const absl::StatusOr<proto::Decision>&)>;

  // Keeps references to `workload` and `versions`.
  HookRunner(Outbox& out, const Workload& workload, HeldVersions& versions, OnDecided on_decided)
      : out_(out), workload_(workload), versions_(versions), on_decided_(std::move(on_decided)) {}

  // These three take the coordinator's messages.
  void OnOutputs(const proto::SliceEvaluated& label, Payload outputs);
  absl::Status OnRequest(const proto::RunHooks& request);
  void OnDecision(const proto::Decision& decision);
  // Takes the state that the step before has left, unless hooks have replaced that.
  void OnLoopState(Version version, LoopState state) const;
  // The version has been freed, so its hooks are over.
  void OnGone(Version version);
  void RollBack();

  // The version whose weights it waits for.
  std::optional<Version> wanted() const;
  bool HoldsBack(Step step) const {
    return workload_.plan.intervals.RunsHooks(step) && decided_ != step;
  }
  bool busy() const { return running_; }

  void Advance();

 private:
  HookCall& CallFor(Version version);

  Outbox& out_;
  const Workload& workload_;
  HeldVersions& versions_;
  const OnDecided on_decided_;

  std::optional<HookCall> call_;
  bool requested_ = false;  // All of the call has come.
  bool running_ = false;
  // Its latest. A broken link or a lost server 0 may have it asked for again.
  std::optional<proto::Decision> answer_;
  std::optional<Version> decided_;  // The latest, by any worker.
};

}  // namespace tally
