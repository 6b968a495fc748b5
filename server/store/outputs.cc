#include "server/store/outputs.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/protocol/plan.h"
#include "server/results/curves.h"
#include "server/results/ranking.h"

namespace tally {
namespace {

// As the variant would have it alone: one that halving has stopped ends there.
proto::Plan PlanOf(const Outputs& outputs, int part) {
  proto::Plan plan = PlanAlone(outputs.job.plan.message, part);
  *plan.mutable_layout() = outputs.job.plan.layout.PartAlone(part).proto();
  const History& history = outputs.history[part];
  if (history.state() == proto::VariantStatus::HALVED)
    plan.mutable_job()->set_stop_at_step(history.step().value());
  return plan;
}

std::string EmaDigestOf(const Outputs& outputs, int part) {
  return outputs.ema_digests.empty() ? "" : outputs.ema_digests[part];
}

// An average that an earlier job has left would pass for this one's.
absl::Status PublishModels(const Outputs& outputs, int part, RunStore& store) {
  if (std::string digest = EmaDigestOf(outputs, part); digest.empty()) {
    store.Remove(RunStore::kEmaModel);
  } else {
    RETURN_IF_ERROR(store.PublishModel(std::move(digest), RunStore::kEmaModel));
  }
  return store.PublishModel(outputs.digests[part]);
}

proto::JobStatus StatusOf(const Outputs& outputs, int part, const std::string& digest) {
  proto::JobStatus status;
  const History& history = outputs.history[part];
  history.Describe(status);
  *status.add_curves() = CurveOf(history);
  status.set_reproducible(outputs.status.reproducible());
  if (const int64_t step = outputs.status.arithmetic_changed_at(); step > 0)
    status.set_arithmetic_changed_at(step);
  status.set_rollbacks(outputs.status.rollbacks());
  status.set_parallelism(outputs.status.parallelism());
  status.set_digest(digest);
  status.set_ema_digest(EmaDigestOf(outputs, part));
  status.set_state(digest.empty() ? proto::JobStatus::FAILED : proto::JobStatus::DONE);
  if (digest.empty())
    status.set_error(absl::StrCat("training diverged after ", Count(status.step(), "step")));
  if (history.state() == proto::VariantStatus::HALVED) {
    status.set_steps(status.step());
    status.set_epochs(status.epoch());
  }
  return status;
}

// Copies the variant's share of the sweep's last checkpoint, so that it can train on alone. Without
// every server's piece in this folder, there is nothing to copy from.
absl::Status CopyCheckpoint(const Outputs& outputs, int part, proto::Plan plan,
                            const CheckpointFiles& from, const CheckpointFiles& to) {
  const proto::Manifest& whole = outputs.checkpoint;
  const History& history = outputs.history[part];
  if (Version(whole.id().version()) < history.step()) return absl::OkStatus();
  const Range own = outputs.job.plan.layout.parts()[part].chunks;
  bool is_readable = true;
  const auto chunk_at = [&](int64_t index) {
    absl::StatusOr<ChunkState> chunk =
        from.ReadChunk(whole.id(), whole.chunks(static_cast<int>(own.lo + index)));
    is_readable = chunk.ok();
    if (is_readable) chunk->id = ChunkId(index);
    return chunk;
  };
  proto::Manifest manifest;
  *manifest.mutable_id() = whole.id();
  manifest.mutable_id()->set_version(history.step().value());
  *manifest.mutable_plan() = std::move(plan);
  *manifest.mutable_history() = history.Save(history.step());
  // The sweep's class is that of all its models together.
  manifest.set_mixed(whole.mixed());
  manifest.set_at_rest(true);
  const auto stored = to.WritePiece(manifest.id(), 0, own.size(), chunk_at);
  if (!stored.ok()) return is_readable ? stored.status() : absl::OkStatus();
  manifest.mutable_chunks()->Add(stored->begin(), stored->end());
  RETURN_IF_ERROR(to.Commit(manifest));
  proto::Prune prune;
  *prune.add_keep() = manifest.id();
  to.Prune(prune);
  return absl::OkStatus();
}

absl::Status SaveVariant(const Outputs& outputs, int part, RunStore& sweep) {
  RunStore& store = sweep.Variant(outputs.history.NameOf(part));
  proto::Plan plan = PlanOf(outputs, part);
  RETURN_IF_ERROR(store.Save(RunStore::kLock, {}));  // The mark of a run's folder.
  RETURN_IF_ERROR(store.SaveJob(plan, outputs.job.preprocessing));
  RETURN_IF_ERROR(store.ReplaceMetrics(outputs.history[part].Lines()));
  const std::string& digest = outputs.digests[part];
  if (!digest.empty()) {
    RETURN_IF_ERROR(
        CopyCheckpoint(outputs, part, std::move(plan), sweep.checkpoints(), store.checkpoints()));
    RETURN_IF_ERROR(PublishModels(outputs, part, store));
  }
  return store.SaveOutcome(StatusOf(outputs, part, digest));
}

absl::Status CopyToDraft(const RunStore& from, RunStore& to, std::string_view file) {
  to.DiscardModelDraft(file);
  for (int64_t offset = 0;;) {
    ASSIGN_OR_RETURN(const RunStore::ModelPiece piece, from.ReadModel(offset, file));
    if (piece.data.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(to.AppendToModelDraft(piece.data, file));
    offset += static_cast<int64_t>(piece.data.size());
  }
}

}  // namespace

absl::Status Outputs::Save(RunStore& store) const {
  const int winner = history.Ranking()[0];
  if (job.plan.has_variants) {
    for (int part = 0; part < history.size(); ++part)
      RETURN_IF_ERROR(SaveVariant(*this, part, store));
    RETURN_IF_ERROR(store.Save(RunStore::kRanking, Payload(RankingCsv(status))));
    if (digests[winner].empty()) return absl::OkStatus();
    RETURN_IF_ERROR(store.ReplaceMetrics(history[winner].Lines()));
    const RunStore& won = store.Variant(history.NameOf(winner));
    RETURN_IF_ERROR(CopyToDraft(won, store, RunStore::kModel));
    if (!EmaDigestOf(*this, winner).empty())
      RETURN_IF_ERROR(CopyToDraft(won, store, RunStore::kEmaModel));
  }
  return PublishModels(*this, winner, store);
}

}  // namespace tally
