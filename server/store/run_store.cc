#include "server/store/run_store.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/base/sha256.h"
#include "common/storage/location.h"
#include "job/hf_config.h"
#include "job/preset_rules.h"
#include "job/yaml_proto.h"
#include "nlohmann/json.hpp"
#include "server/store/checksummed.h"

namespace tally {

namespace {

Json ResultOf(const proto::JobStatus& status) {
  const Json all = ToJson(status);
  Json result = {{"steps", status.step()}};
  for (const char* key :
       {"examples", "digest", "train_loss", "train_metrics", "eval", "reproducible", "rollbacks",
        "skipped_steps", "examples_per_second", "step_time", "variants", "workers", "servers"}) {
    if (all.contains(key)) result[key] = all[key];
  }
  if (status.has_lr()) result["lr"] = all["lr"];
  if (status.has_gradient_norm()) result["gradient_norm"] = all["gradient_norm"];
  if (!status.logged().empty()) result["logged"] = all["logged"];
  if (!status.ema_digest().empty()) result["ema_digest"] = status.ema_digest();
  if (status.has_arithmetic_changed_at())
    result["arithmetic_changed_at"] = status.arithmetic_changed_at();
  if (!status.embeddings().empty()) result["embeddings"] = all["embeddings"];
  if (status.stopped_by_hook()) result["stopped_by_hook"] = true;
  return result;
}

absl::StatusOr<Json> ReadStatusFile(FileSystem& disk, const Path& path) {
  if (!disk.Has(path)) return absl::NotFoundError("the job has not ended");
  ASSIGN_OR_RETURN(const std::string text, disk.ReadAll(path));
  if (std::optional<Json> object = ParseChecksummedJson(text)) return *std::move(object);
  return DamagedFile(path);
}

std::string TextOf(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

}  // namespace

std::string ResultAndHistory(const proto::JobStatus& status, const Payload& metrics,
                             const Path& folder) {
  Json history = Json::array();
  const std::string lines(metrics);
  for (const std::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty()))
    history.push_back(Json::parse(line, nullptr, /*allow_exceptions=*/false));
  const Json all = {{"result", ResultOf(status)},
                    {"history", std::move(history)},
                    {"folder", Absolute(folder).string()}};
  return all.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string RunStore::OriginOf(const proto::Plan& plan) {
  std::string hashes = plan.data_digest() + " " + plan.init_sha256();
  for (const proto::Variant& variant : plan.variants()) hashes += " " + variant.init_sha256();
  return Sha256(hashes);
}

RunStore& RunStore::Variant(const std::string& name) {
  if (name.empty()) return *this;
  std::unique_ptr<RunStore>& store = variants_[name];
  if (!store) store = std::make_unique<RunStore>(disk_, folder_ / kVariants / name, clock_);
  return *store;
}

RunStore& RunStore::Stage(int stage) {
  if (stage == 0) return *this;
  std::unique_ptr<RunStore>& store = stages_[stage];
  if (!store) store = std::make_unique<RunStore>(disk_, StageFolder(folder_, stage), clock_);
  return *store;
}

void RunStore::Remove(std::string_view name) {
  checksums_.files.erase(std::string(name));
  disk_.Remove(folder_ / name);
}

absl::Status RunStore::Save(std::string_view name, const Payload& bytes) {
  RETURN_IF_ERROR(disk_.MakeFolder(folder_));
  if (name != kLock) checksums_.files[std::string(name)] = Sha256(bytes);
  return disk_.Publish(folder_ / name, bytes);
}

absl::Status RunStore::SaveJob(const proto::Plan& plan, const proto::Preprocessing& preprocessing) {
  checksums_.origin = OriginOf(plan);
  RETURN_IF_ERROR(Save(kPreprocessing, Payload(ChecksummedJson(ToJson(preprocessing)))));
  if (IsTransformer(plan.job().model()) && plan.variants().empty()) {
    const Json config = HuggingFaceConfig(plan.job().model(), preprocessing);
    RETURN_IF_ERROR(Save(kConfig, Payload(JsonText(config))));
  }
  return Save(kJob, Payload(ChecksummedYaml(PrintYaml(plan.job()))));
}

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

void RunStore::Discard(const proto::Manifest& checkpoint) {
  for (const proto::Variant& variant : checkpoint.plan().variants()) {
    RunStore& own = Variant(variant.name());
    own.RemoveMetrics();
    disk_.Remove(own.folder());
  }
  RemoveMetrics();
  disk_.Remove(checkpoints().folder() / CheckpointFiles::kJournal);
  proto::Prune prune;
  *prune.mutable_failed() = checkpoint.id();
  checkpoints().Prune(prune);
}

void RunStore::RemoveMetrics() {
  disk_.Remove(folder_ / kMetrics);
  tensorboard_.Clear();
}

absl::Status RunStore::ReplaceMetrics(Payload lines) {
  metrics_ = std::move(lines);
  absl::Status status = Save(kMetrics, metrics_);
  if (status.ok()) status = tensorboard_.Add(metrics_);
  metrics_are_whole_ = status.ok();
  return status;
}

absl::Status RunStore::AppendMetrics(const Payload& lines) {
  metrics_.Append(lines);
  if (!metrics_are_whole_) return ReplaceMetrics(metrics_);
  absl::Status status = disk_.Append(folder_ / kMetrics, lines);
  if (status.ok()) status = tensorboard_.Add(lines);
  metrics_are_whole_ = status.ok();
  return status;
}

absl::Status RunStore::AppendToModelDraft(const Payload& piece, std::string_view file) {
  RETURN_IF_ERROR(disk_.MakeFolder(folder_));
  return disk_.AppendToDraft(folder_ / file, piece);
}

absl::Status RunStore::PublishModel(std::string sha256, std::string_view file) {
  checksums_.files[std::string(file)] = std::move(sha256);
  RETURN_IF_ERROR(disk_.PublishDraft(folder_ / file));
  if (file != kModel) return absl::OkStatus();
  return ReplaceMetrics(metrics_);  // Appending has synced nothing.
}

absl::StatusOr<RunStore::ModelPiece> RunStore::ReadModel(int64_t offset,
                                                         std::string_view file) const {
  static constexpr int64_t kPieceBytes = 8 << 20;
  ASSIGN_OR_RETURN(const int64_t size, disk_.Size(folder_ / file));
  std::string bytes(std::clamp<int64_t>(size - offset, 0, kPieceBytes), '\0');
  RETURN_IF_ERROR(disk_.Read(folder_ / file, offset, absl::MakeSpan(bytes)));
  return ModelPiece{Payload(std::move(bytes)), size};
}

absl::Status RunStore::SaveOutcome(const proto::JobStatus& status, const LoopState& state) {
  first_weights().Remove();
  Json object = ToJson(status);
  if (status.state() == proto::JobStatus::DONE) {
    RETURN_IF_ERROR(Save(kResult, Payload(JsonText(ResultOf(status)))));
    object["origin"] = checksums_.origin;
    object["files"] = checksums_.files;
    // As text, since JSON has no infinity.
    for (const auto& [name, value] : state)
      object["loop_state"][name] = absl::StrFormat("%.17g", value);
  }
  return disk_.Publish(folder_ / kStatus, Payload(ChecksummedJson(std::move(object))));
}

absl::StatusOr<proto::JobStatus> RunStore::ReadOutcome() const {
  ASSIGN_OR_RETURN(const Json object, ReadStatusFile(disk_, folder_ / kStatus));
  proto::JobStatus status;
  if (!FromJson(JsonLine(object), status).ok()) return DamagedFile(folder_ / kStatus);
  return status;
}

absl::StatusOr<LoopState> RunStore::ReadLoopState() const {
  ASSIGN_OR_RETURN(Json object, ReadStatusFile(disk_, folder_ / kStatus));
  LoopState state;
  for (const auto& [name, text] : object["loop_state"].items()) {
    if (!absl::SimpleAtod(TextOf(text), &state[name])) return DamagedFile(folder_ / kStatus);
  }
  return state;
}

absl::StatusOr<RunStore::Checksums> RunStore::ReadChecksums() const {
  ASSIGN_OR_RETURN(Json object, ReadStatusFile(disk_, folder_ / kStatus));
  Checksums checksums{.origin = TextOf(object["origin"])};
  for (const auto& [name, sha256] : object["files"].items()) checksums.files[name] = TextOf(sha256);
  return checksums;
}

}  // namespace tally
