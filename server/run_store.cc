#include "server/run_store.h"

#include <string>
#include <utility>

#include "common/errors.h"
#include "common/json.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

Json ResultOf(const proto::JobStatus& status) {
  const Json all = ToJson(status);
  Json result = {{"steps", status.step()}};
  for (const char* key : {"examples", "digest", "train_loss", "eval", "reproducible", "rollbacks",
                          "skipped_steps", "examples_per_second", "workers", "servers"}) {
    result[key] = all[key];
  }
  return result;
}

}  // namespace

absl::StatusOr<FoundCheckpoints> RunStore::FindCheckpoints() const {
  ASSIGN_OR_RETURN(FoundCheckpoints found, checkpoints().Find());
  if (!found.manifests.empty()) return found;
  // These two are written only after the first commit, so they are its witnesses.
  if (found.damage.empty() && !Has(kMetrics) && !Has(kModel)) return found;
  return absl::DataLossError(absl::StrCat(
      folder_.string(), " holds a run that has lost its checkpoints (",
      found.damage.empty() ? absl::StrCat(checkpoints().folder().string(), " has no manifest")
                           : found.damage.back(),
      "); restore them, or delete the folder to train from the start"));
}

void RunStore::Discard(const proto::CheckpointId& id) {
  disk_.Remove(folder_ / kMetrics);
  proto::Prune prune;
  *prune.mutable_failed() = id;
  checkpoints().Prune(prune);
}

absl::Status RunStore::ReplaceMetrics(Payload lines) {
  metrics_ = std::move(lines);
  absl::Status status = disk_.Publish(folder_ / kMetrics, metrics_);
  metrics_are_whole_ = status.ok();
  return status;
}

absl::Status RunStore::AppendMetrics(const Payload& lines) {
  metrics_.Append(lines);
  if (!metrics_are_whole_) return ReplaceMetrics(metrics_);
  absl::Status status = disk_.Append(folder_ / kMetrics, lines);
  metrics_are_whole_ = status.ok();
  return status;
}

absl::Status RunStore::SaveModel(const Payload& safetensors) {
  RETURN_IF_ERROR(disk_.Publish(folder_ / kModel, safetensors));
  return ReplaceMetrics(metrics_);  // Appending has synced nothing.
}

absl::Status RunStore::SaveOutcome(const proto::JobStatus& status) {
  if (status.state() == proto::JobStatus::DONE) {
    RETURN_IF_ERROR(disk_.Publish(folder_ / kResult, Payload(JsonText(ResultOf(status)))));
  }
  return disk_.Publish(folder_ / kStatus, Payload(JsonText(ToJson(status))));
}

absl::StatusOr<proto::JobStatus> RunStore::ReadOutcome() const {
  const Path path = folder_ / kStatus;
  if (!Has(kStatus)) return absl::NotFoundError("the job has not ended");
  ASSIGN_OR_RETURN(const std::string text, disk_.ReadAll(path));
  proto::JobStatus status;
  if (!FromJson(text, status).ok()) {
    return absl::DataLossError(absl::StrCat(path.string(), " is damaged; run the job again"));
  }
  return status;
}

}  // namespace tally
