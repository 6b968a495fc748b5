#include "server/coordinator/snapshots.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace tally {

void Snapshots::Advance(bool training, bool ends) {
  // Those who ask for an export at the end get the saved file.
  const bool wants_weights = ends ? !final_models_.begun() : exports_.wants_snapshot();
  const Version present = training_.version();
  const bool owes_checkpoint =
      training && plan_.intervals.KeepsCheckpoint(present) && !checkpoints_.HasTried(present);
  const bool wants_checkpoint =
      !checkpoints_.under_way() &&
      (halt_.under_way() ? !halt_.settled() : owes_checkpoint || checkpoints_.due());
  const std::optional<ShardSet::Held> held = shards_.held();
  proto::Release release;
  std::optional<PinnedModel> pinned;
  if (held && wants_weights && (!ends || held->to_pin >= training_.version()))
    pinned = Pin(*held, ends, release);
  if (held && wants_checkpoint) {
    *release.mutable_save() = BeginCheckpoint(held->to_save, training);
    if (const proto::Manifest* newest = checkpoints_.newest(); newest && newest->has_rows()) {
      release.set_rows_since(newest->id().version());
      *release.mutable_rows() = newest->rows();
    }
  }
  if (training) {
    proto::Limit limit = training_.history().Limit();
    if (owes_checkpoint) limit.set_version(present.value());
    if (halt_.version()) limit.set_version(halt_.version()->value());
    shards_.Limit(std::move(limit));
  }
  if (held) {
    shards_.Release(std::move(release));
  } else if ((wants_weights || wants_checkpoint) && !shards_.holding() &&
             !shards_.LongestAbsence()) {
    shards_.Hold();
  }

  if (pinned) ends ? final_models_.Begin(*std::move(pinned)) : exports_.SendSnapshot(*pinned);
  if (proto::Manifest* blank = checkpoints_.TakeBlank(training_.version()))
    training_.Complete(*blank);
}

void Snapshots::Abandon() {
  shards_.Release({});
  exports_.Abandon();
  final_models_.Abandon();
  checkpoints_.Abandon();
}

PinnedModel Snapshots::Pin(const ShardSet::Held& held, bool is_final,
                           proto::Release& release) const {
  PinnedModel model{held.snapshot};
  for (int part = 0; part < plan_.num_parts(); ++part) {
    const History& history = training_.history()[part];
    const std::optional<Version> best = history.best();
    if (is_final && best && *best < history.step()) {
      model.versions.push_back(*best);
      release.add_from_best(part);
    } else {
      model.versions.push_back(history.finished() ? std::min(held.to_pin, history.step())
                                                  : held.to_pin);
    }
  }
  release.set_pin(held.to_pin.value());
  release.set_with_ema(is_final && plan_.job().has_ema());
  return model;
}

proto::CheckpointId Snapshots::BeginCheckpoint(Version version, bool training) {
  halt_.OnCheckpointBegun(version);
  proto::Manifest manifest;
  manifest.mutable_id()->set_run(run_);
  manifest.mutable_id()->set_generation(shards_.generation());
  manifest.mutable_id()->set_version(version.value());
  *manifest.mutable_plan() = plan_.message;
  manifest.set_at_rest(halt_.under_way() || !training);
  return checkpoints_.Begin(std::move(manifest));
}

}  // namespace tally
