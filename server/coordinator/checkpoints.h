#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "common/numbers/layout.h"
#include "common/protocol/machine.h"
#include "server/coordinator/recent_times.h"
#include "server/coordinator/shard_set.h"
#include "server/results/event_log.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// The coordinator's checkpoints: which are kept, when the next is due, and the one under way. That
// one goes in a fixed order: every piece is synced, the manifest is committed, and the old are
// pruned.
class Checkpoints {
 public:
  struct Options {
    // By default every 30 s, or as rarely as keeps their writing under 3% of the time.
    std::optional<absl::Duration> every;
    int keep = 3;  // Besides those that the job's `checkpoint_every` asks for.
  };

  // Keeps references to `events`, `shards` and `layout`.
  Checkpoints(Outbox& out, EventLog& events, ShardSet& shards, const Layout& layout,
              CheckpointFiles files, Options options, FoundCheckpoints found);

  // Null until the first is committed.
  const proto::Manifest* newest() const { return kept_.empty() ? nullptr : &kept_.back(); }
  // Turns from the newest, which cannot be loaded, to the one before. False if there is none.
  bool FallBack();
  // Training goes on from the newest. Returns whether that is a rollback, and counts it.
  bool Resume();
  int64_t rollbacks() const { return rollbacks_; }

  // None is while the job stands at the newest.
  bool due() const;
  // Whether one of this version has been committed, or has failed.
  bool HasTried(Version version) const {
    return failed_at_ == version ||
           (!kept_.empty() && Version(newest()->id().version()) == version);
  }
  bool under_way() const { return attempt_.has_value(); }
  bool committing() const { return attempt_ && attempt_->committing; }
  // Of the one under way.
  Version version() const { return Version(attempt_->manifest.id().version()); }

  // Takes a manifest that lacks only its chunks, its history, its class and its number.
  const proto::CheckpointId& Begin(proto::Manifest manifest);
  // The manifest, once, for the rest to be filled in while the job is at its version.
  proto::Manifest* TakeBlank(Version present);
  absl::Status OnSaved(int shard, const proto::Saved& saved);
  // A message may have been lost. Unless the manifest is being committed, the next is due at once.
  void Abandon();

  struct Outcome {
    absl::Status status;
    bool at_rest;
  };
  // Of the one that has just ended.
  std::optional<Outcome> TakeOutcome() { return std::exchange(outcome_, std::nullopt); }

 private:
  struct Attempt {
    proto::Manifest manifest;
    int64_t missing;             // Chunks.
    std::set<int> missing_rows;  // Shards.
    double seconds = 0;
    bool committing = false;
  };

  void Commit();
  void Conclude(const absl::Status& status);
  void ScheduleNext();

  Outbox& out_;
  EventLog& events_;
  ShardSet& shards_;
  const Layout& layout_;
  const CheckpointFiles files_;
  const Options options_;

  std::vector<proto::Manifest> kept_;  // Oldest first.
  int64_t last_number_;
  int64_t rollbacks_ = 0;
  bool at_rest_;  // No step has been allowed since the newest.

  absl::Time due_at_ = absl::InfinitePast();
  std::optional<Version> failed_at_;
  RecentTimes costs_;
  std::optional<Attempt> attempt_;
  std::optional<Outcome> outcome_;
};

// The error that ends a job before it has begun.
absl::Status CannotWriteFirstCheckpoint(const absl::Status& cause);

}  // namespace tally
