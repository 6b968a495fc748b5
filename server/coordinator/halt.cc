#include "server/coordinator/halt.h"

#include <string>

#include "common/base/text.h"

namespace tally {
namespace {

// How long a process that is told to exit waits for a checkpoint that is not being written yet.
constexpr absl::Duration kPatience = absl::Seconds(5);

}  // namespace

void Halt::OnCheckpointBegun(Version version) {
  if (attempt_) attempt_->version = version;
}

void Halt::OnCheckpointEnded(const Checkpoints::Outcome& outcome) {
  if (!version() || !outcome.at_rest) return;
  attempt_->settled = true;
  attempt_->written = outcome.status;
}

void Halt::Heartbeat() {
  const bool is_writing = checkpoints_.under_way() && shards_.serving() &&
                          shards_.version() >= checkpoints_.version() && !shards_.AnyoneSilent();
  if (attempt_ && is_writing) attempt_->since = out_.now();
}

absl::Status Halt::Advance(Progress progress) {
  const bool is_urgent = stopping_ || shards_.anyone_leaving();
  if (!is_urgent && !(progress.training && progress.finished)) {
    attempt_.reset();
    return absl::OkStatus();
  }
  if (!attempt_) attempt_ = {out_.now()};
  const bool is_hopeless =
      !progress.training || shards_.LongestAbsence() || out_.now() > attempt_->since + kPatience;
  if (!is_urgent || checkpoints_.committing() || !(settled() || is_hopeless))
    return absl::OkStatus();
  if (stopping_) return EndJob(progress.version);
  shards_.DismissLeavers();
  return absl::OkStatus();
}

absl::Status Halt::EndJob(Version reached) {
  const proto::Manifest* newest = checkpoints_.newest();
  const Version kept(newest == nullptr ? 0 : newest->id().version());
  const int64_t lost = reached.value() - kept.value();
  const absl::Status written = attempt_->written;
  if (lost > 0 && !written.ok() && !forced_) {
    refusal_ = absl::AbortedError(absl::StrCat(
        "the job trains on, since it cannot write a checkpoint (", written.message(),
        "); make room and stop it again, or add --force to lose all steps after step ", kept));
    stopping_ = false;
    attempt_.reset();
    return absl::OkStatus();
  }
  const std::string loss =
      lost <= 0 ? ""
                : absl::StrCat(" without a checkpoint (",
                               written.ok() ? "none could begin in time" : written.message(),
                               "), which loses ", Count(lost, "step"));
  if (!lack_.empty()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("stopped", loss, ", since ", lack_, ", to resume from step ", kept));
  }
  return absl::CancelledError(
      absl::StrCat("stopped", loss, "; run the same command to resume from step ", kept));
}

}  // namespace tally
