#include "server/coordinator/outputs.h"

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/numbers/nonfinite.h"
#include "common/protocol/plan.h"
#include "server/results/curves.h"
#include "server/results/ranking.h"

namespace tally {
namespace {

// As the variant would have it alone: one that halving has stopped ends there.
proto::Plan PlanOf(const Outputs& outputs, int part) {
  proto::Plan plan = PlanAlone(outputs.job.plan, part);
  *plan.mutable_layout() = outputs.job.layout.PartAlone(part).proto();
  const History& history = outputs.history[part];
  if (history.state() == proto::VariantStatus::HALVED)
    plan.mutable_job()->set_stop_at_step(history.step().value());
  return plan;
}

proto::JobStatus StatusOf(const Outputs& outputs, int part, const std::string& digest) {
  proto::JobStatus status;
  const History& history = outputs.history[part];
  history.Describe(status);
  *status.add_curves() = CurveOf(history);
  status.set_reproducible(outputs.status.reproducible());
  status.set_rollbacks(outputs.status.rollbacks());
  status.set_parallelism(outputs.status.parallelism());
  status.set_digest(digest);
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
  const Range own = outputs.job.layout.parts()[part].chunks;
  std::vector<ChunkState> chunks;
  for (int64_t id = own.lo; id < own.hi; ++id) {
    absl::StatusOr<ChunkState> chunk =
        from.ReadChunk(whole.id(), whole.chunks(static_cast<int>(id)));
    if (!chunk.ok()) return absl::OkStatus();
    chunks.emplace_back(*std::move(chunk)).id = ChunkId(id - own.lo);
  }
  proto::Manifest manifest;
  *manifest.mutable_id() = whole.id();
  manifest.mutable_id()->set_version(history.step().value());
  *manifest.mutable_plan() = std::move(plan);
  *manifest.mutable_history() = history.Save(history.step());
  // The sweep's class is that of all its models together.
  manifest.set_mixed(whole.mixed());
  manifest.set_at_rest(true);
  ASSIGN_OR_RETURN(const auto stored, to.WritePiece(manifest.id(), 0, chunks));
  manifest.mutable_chunks()->Add(stored.begin(), stored.end());
  RETURN_IF_ERROR(to.Commit(manifest));
  proto::Prune prune;
  *prune.add_keep() = manifest.id();
  to.Prune(prune);
  return absl::OkStatus();
}

absl::StatusOr<std::string> SaveVariant(const Outputs& outputs, int part, RunStore& sweep) {
  RunStore& store = sweep.Variant(outputs.history.NameOf(part));
  proto::Plan plan = PlanOf(outputs, part);
  RETURN_IF_ERROR(store.Save(RunStore::kLock, {}));  // The mark of a run's folder.
  RETURN_IF_ERROR(store.SaveJob(plan, outputs.job.preprocessing));
  RETURN_IF_ERROR(store.ReplaceMetrics(outputs.history[part].Lines()));
  std::string digest;
  if (outputs.history[part].state() != proto::VariantStatus::DIVERGED) {
    const Payload file = outputs.model.FileOf(outputs.job.layout, part);
    digest = Sha256(file);
    RETURN_IF_ERROR(
        CopyCheckpoint(outputs, part, std::move(plan), sweep.checkpoints(), store.checkpoints()));
    RETURN_IF_ERROR(store.SaveModel(file, digest));
  }
  RETURN_IF_ERROR(store.SaveOutcome(StatusOf(outputs, part, digest)));
  return digest;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> Outputs::Save(RunStore& store) const {
  const int winner = history.Ranking()[0];
  const Payload file = model.FileOf(job.layout, winner);
  std::vector<std::string> digests;
  if (job.plan.variants().empty()) {
    digests = {Sha256(file)};
  } else {
    for (int part = 0; part < history.size(); ++part) {
      ASSIGN_OR_RETURN(digests.emplace_back(), SaveVariant(*this, part, store));
    }
    RETURN_IF_ERROR(store.Save(RunStore::kRanking, Payload(RankingCsv(status))));
    if (digests[winner].empty()) return digests;
    RETURN_IF_ERROR(store.ReplaceMetrics(history[winner].Lines()));
  }
  RETURN_IF_ERROR(store.SaveModel(file, digests[winner]));
  return digests;
}

std::vector<int> NonfiniteParts(const Layout& layout, absl::Span<const Payload> chunks) {
  std::vector<int> parts;
  for (int part = 0; part < layout.num_parts(); ++part) {
    const Range own = layout.parts()[part].chunks;
    if (NonfiniteTensor(layout.PartAlone(part), chunks.subspan(own.lo, own.size())))
      parts.push_back(part);
  }
  return parts;
}

}  // namespace tally
