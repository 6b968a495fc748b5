#include "server/coordinator/checkpoints.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/plan.h"
#include "common/protocol/wire.h"
#include "server/coordinator/recent_times.h"

namespace tally {
namespace {

constexpr absl::Duration kUsualInterval = absl::Seconds(30);
constexpr double kShareOfTime = 0.03;

// The job that has written it decides, whatever a later one says.
bool IsKeptForGood(const proto::Manifest& manifest) {
  if (!manifest.plan().job().has_checkpoint_every()) return false;
  const absl::StatusOr<Schedule> schedule = MakeSchedule(manifest.plan());
  return schedule.ok() &&
         Intervals(manifest.plan(), *schedule).KeepsCheckpoint(Version(manifest.id().version()));
}

}  // namespace

Checkpoints::Checkpoints(Outbox& out, EventLog& events, ShardSet& shards, const Layout& layout,
                         CheckpointFiles files, Options options, FoundCheckpoints found)
    : out_(out),
      events_(events),
      shards_(shards),
      layout_(layout),
      files_(std::move(files)),
      options_(options),
      kept_(std::move(found.manifests)),
      last_number_(found.last_number),
      at_rest_(kept_.empty() || kept_.back().at_rest()) {
  for (const proto::Manifest& manifest : kept_) {
    rollbacks_ = std::max(rollbacks_, manifest.rollbacks());
  }
  for (const std::string& damage : found.damage) {
    events_.Note("warning: passing over a checkpoint: ", damage);
  }
}

bool Checkpoints::FallBack() {
  if (kept_.size() < 2) return false;
  kept_.pop_back();
  at_rest_ = false;
  return true;
}

bool Checkpoints::Resume() {
  const bool is_rollback = !std::exchange(at_rest_, false);
  if (is_rollback) ++rollbacks_;
  failed_at_.reset();
  ScheduleNext();

  // If this fails, the count may come out low after another crash, and nothing else is lost.
  proto::Manifest& manifest = kept_.back();
  manifest.set_rollbacks(rollbacks_);
  manifest.set_at_rest(false);
  out_.Start(
      {TaskKind::kDisk, "commit"}, [&files = files_, manifest] { return files.Commit(manifest); },
      [](const absl::Status& /*status*/) {});
  return is_rollback;
}

bool Checkpoints::due() const {
  return out_.now() >= due_at_ &&
         (kept_.empty() || shards_.version() > Version(kept_.back().id().version()));
}

const proto::CheckpointId& Checkpoints::Begin(proto::Manifest manifest) {
  manifest.mutable_id()->set_number(++last_number_);
  manifest.set_rollbacks(rollbacks_);
  for (int64_t i = 0; i < layout_.num_chunks(); ++i) manifest.add_chunks();
  attempt_ = {std::move(manifest), layout_.num_chunks()};
  for (int shard = 0; layout_.has_embeddings() && shard < shards_.servers(); ++shard)
    attempt_->missing_rows.insert(shard);
  return attempt_->manifest.id();
}

proto::Manifest* Checkpoints::TakeBlank(Version present) {
  if (!attempt_ || version() != present || attempt_->manifest.has_history()) return nullptr;
  attempt_->manifest.mutable_history();
  return &attempt_->manifest;
}

absl::Status Checkpoints::OnSaved(int shard, const proto::Saved& saved) {
  if (!attempt_ || committing() || saved.number() != attempt_->manifest.id().number()) {
    return absl::OkStatus();
  }
  if (!IsPlausibleTime(saved.seconds())) return Malformed("no piece takes that long to save");
  if (!saved.error().empty()) {
    Conclude(
        absl::UnavailableError(absl::StrCat("server ", shard, ": ", Printable(saved.error()))));
    return absl::OkStatus();
  }
  for (const proto::StoredChunk& chunk : saved.chunks()) {
    if (!Range{0, layout_.num_chunks()}.Contains(chunk.chunk()) || chunk.shard() != shard ||
        chunk.floats() != layout_.chunk(ChunkId(chunk.chunk())).range.size()) {
      return Malformed("a saved chunk does not fit the layout");
    }
    proto::StoredChunk& entry = *attempt_->manifest.mutable_chunks(static_cast<int>(chunk.chunk()));
    if (entry.floats() == 0) --attempt_->missing;
    entry = chunk;
  }
  if (!Fits(saved.rows(), layout_)) return Malformed("saved rows do not fit the layout");
  if (attempt_->missing_rows.erase(shard) > 0) {
    proto::StoredRows& rows = *attempt_->manifest.mutable_rows();
    rows.mutable_files()->MergeFrom(saved.rows().files());
    *rows.mutable_updates() = saved.rows().updates();
  }
  attempt_->seconds = std::max(attempt_->seconds, saved.seconds());
  if (attempt_->missing == 0 && attempt_->missing_rows.empty()) Commit();
  return absl::OkStatus();
}

void Checkpoints::Abandon() {
  if (!committing()) attempt_.reset();
}

void Checkpoints::Commit() {
  attempt_->committing = true;
  out_.Start(
      {TaskKind::kDisk, "commit"},
      [&files = files_, &manifest = std::as_const(attempt_->manifest)] {
        return files.Commit(manifest);
      },
      [this, start = out_.now()](const absl::Status& status) {
        costs_.Add(attempt_->seconds + absl::ToDoubleSeconds(out_.now() - start));
        Conclude(status);
      });
}

void Checkpoints::Conclude(const absl::Status& status) {
  proto::Manifest manifest = std::exchange(attempt_, std::nullopt)->manifest;
  outcome_ = {status, manifest.at_rest()};
  proto::Prune prune;
  if (status.ok()) {
    at_rest_ = manifest.at_rest();
    std::erase_if(kept_, [&](const proto::Manifest& earlier) {
      return earlier.id().version() >= manifest.id().version();
    });
    kept_.push_back(std::move(manifest));
    int64_t excess = std::ranges::count_if(kept_, std::not_fn(IsKeptForGood)) - options_.keep;
    std::erase_if(
        kept_, [&](const proto::Manifest& each) { return !IsKeptForGood(each) && excess-- > 0; });
  } else {
    failed_at_ = Version(manifest.id().version());
    *prune.mutable_failed() = manifest.id();
  }
  std::set<int64_t> with_rows;
  for (const proto::Manifest& each : kept_) {
    *prune.add_keep() = each.id();
    for (const proto::RowFile& file : each.rows().files()) {
      if (with_rows.insert(file.checkpoint().number()).second)
        *prune.add_keep_rows() = file.checkpoint();
    }
  }
  shards_.Prune(prune);
  ScheduleNext();
}

void Checkpoints::ScheduleNext() {
  const absl::Duration affordable = absl::Seconds(costs_.Typical() / kShareOfTime);
  due_at_ = out_.now() + options_.every.value_or(std::max(kUsualInterval, affordable));
}

absl::Status CannotWriteFirstCheckpoint(const absl::Status& cause) {
  return absl::UnavailableError(absl::StrCat("cannot write the first checkpoint (", cause.message(),
                                             "); make room, or choose another --out"));
}

}  // namespace tally
