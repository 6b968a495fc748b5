#pragma once

#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "server/coordinator/checkpoints.h"
#include "server/coordinator/shard_set.h"

namespace tally {

// Brings training to rest at a checkpoint: at its end, to stop the job, or to let a server go.
class Halt {
 public:
  // Keeps references to `shards` and `checkpoints`.
  Halt(Outbox& out, ShardSet& shards, const Checkpoints& checkpoints)
      : out_(out), shards_(shards), checkpoints_(checkpoints) {}

  // If the checkpoint cannot be written, the job trains on instead, unless a stop has been forced.
  void Stop(bool force) {
    stopping_ = true;
    forced_ |= force;
  }
  // The same, and the job then fails with this message.
  void StopFor(std::string lack) {
    stopping_ = true;
    lack_ = std::move(lack);
  }
  bool stopping() const { return stopping_; }
  // Why it has not stopped, once.
  std::optional<absl::Status> TakeRefusal() { return std::exchange(refusal_, std::nullopt); }

  bool under_way() const { return attempt_.has_value(); }
  // Its checkpoint is committed, or given up.
  bool settled() const { return attempt_ && attempt_->settled; }
  // That training rests at, once it is chosen.
  std::optional<Version> version() const { return attempt_ ? attempt_->version : std::nullopt; }

  void OnNewGeneration() { attempt_.reset(); }
  void OnCheckpointBegun(Version version);
  void OnCheckpointEnded(const Checkpoints::Outcome& outcome);
  void Heartbeat();

  struct Progress {
    bool training;  // The shards serve, and the workers have been let in.
    bool finished;
    Version version;
  };
  // Cancelled once the job has stopped.
  absl::Status Advance(Progress progress);

 private:
  struct Attempt {
    absl::Time since;  // Of the last sign that the checkpoint is coming.
    std::optional<Version> version;
    bool settled = false;
    absl::Status written;  // Why it was given up.
  };

  absl::Status EndJob(Version reached);

  Outbox& out_;
  ShardSet& shards_;
  const Checkpoints& checkpoints_;
  bool stopping_ = false;
  bool forced_ = false;
  std::string lack_;
  std::optional<absl::Status> refusal_;
  std::optional<Attempt> attempt_;
};

}  // namespace tally
