#include "server/store/stored_run.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/storage/buckets.h"
#include "data/files/bucket_copy.h"
#include "nlohmann/json.hpp"
#include "server/store/checksummed.h"
#include "server/store/parent_run.h"
#include "server/store/run_folder.h"

namespace tally {
namespace {

absl::StatusOr<std::string> ReadText(const Path& path) {
  absl::StatusOr<std::string> text = FileSystemOf(path).ReadAll(path);
  if (text.ok()) return text;
  return absl::DataLossError(
      absl::StrCat(text.status().message(), "; restore it, or run the job again to rewrite it"));
}

absl::StatusOr<Json> ReadJson(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  if (std::optional<Json> object = ParseChecksummedJson(text)) return *std::move(object);
  return DamagedFile(path);
}

RunStore::Checksums ChecksumsIn(const Path& folder) {
  return RunStore(FileSystemOf(folder), folder).ReadChecksums().value_or(RunStore::Checksums());
}

// A variant's folder is also a run's own, which may have been trained further since.
std::vector<std::string> FindDamageInVariant(const Path& folder) {
  const absl::StatusOr<proto::JobStatus> outcome =
      RunStore(FileSystemOf(folder), folder).ReadOutcome();
  if (!outcome.ok()) {
    return {absl::StrCat((folder / RunStore::kStatus).string(),
                         absl::IsNotFound(outcome.status()) ? " is missing" : " is damaged")};
  }
  return FindDamage(folder);
}

}  // namespace

absl::StatusOr<MappedFile> MapStored(const Path& file) {
  ASSIGN_OR_RETURN(const Path local, LocalCopy(file));
  return MappedFile::Open(local);
}

absl::StatusOr<JobFile> ReadStoredJob(const Path& folder,
                                      absl::Span<const std::string> assignments) {
  const Path path = folder / RunStore::kJob;
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  if (!YamlIsIntact(text)) return DamagedFile(path);
  ASSIGN_OR_RETURN(const Path local, LocalCopy(path));
  return JobFile::Load(local, assignments);
}

absl::StatusOr<proto::Preprocessing> ReadStoredPreprocessing(const Path& folder) {
  const Path path = folder / RunStore::kPreprocessing;
  proto::Preprocessing preprocessing;
  // Every run that gives its job a checksum has written this file first.
  if (!IsThere(path) && !YamlHasChecksum(ReadText(folder / RunStore::kJob).value_or("")))
    return preprocessing;
  ASSIGN_OR_RETURN(const Json object, ReadJson(path));
  if (!FromJson(JsonLine(object), preprocessing).ok()) return DamagedFile(path);
  return preprocessing;
}

absl::StatusOr<MappedFile> MapStoredModel(const Path& folder) {
  const Path path = RunFolder::ModelPath(folder);
  ASSIGN_OR_RETURN(MappedFile model, MapStored(path));
  // While a job is taken further, only its earlier result tells of the model.
  const Path record =
      folder / (IsDone(RunFolder::ReadOutcome(folder)) ? RunStore::kStatus : RunStore::kResult);
  ASSIGN_OR_RETURN(const Json object, ReadJson(record));
  if (object.value("digest", Json()) == model.Sha256()) return model;
  return absl::DataLossError(
      absl::StrCat(path.string(), " has changed since it was trained: it lacks the digest in ",
                   record.string(), "; restore it, or delete it and run the job again"));
}

std::vector<std::string> FindDamage(const Path& folder) {
  std::vector<std::string> damage;
  for (const auto& [name, sha256] : ChecksumsIn(folder).files) {
    const Path path = folder / name;
    const absl::StatusOr<MappedFile> file = MapStored(path);
    if (file.ok() && file->Sha256() == sha256) continue;
    damage.push_back(absl::StrCat(path.string(), IsThere(path) ? " has changed" : " is missing"));
  }
  return damage;
}

std::vector<std::string> MissingManifests(const Path& folder) {
  const Path checkpoints = CheckpointFiles(FileSystemOf(folder), folder).folder();
  std::set<std::string> missing;
  for (const std::string& name :
       FileSystemOf(folder).List(checkpoints).value_or(std::vector<std::string>())) {
    const Path manifest = (checkpoints / name).replace_extension(".manifest");
    if (Path(name).extension().string().starts_with(".shard") && !IsThere(manifest))
      missing.insert(manifest.string() + " is missing");
  }
  return {missing.begin(), missing.end()};
}

absl::Status CheckNewestCheckpoint(const Path& folder, const FoundCheckpoints& found) {
  const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(folder);
  if (!outcome.ok() || !outcome->has_checkpoint() ||
      (!found.manifests.empty() &&
       found.manifests.back().id().version() >= outcome->checkpoint())) {
    return absl::OkStatus();
  }
  const std::vector<std::string> causes =
      found.damage.empty() ? MissingManifests(folder) : found.damage;
  return absl::DataLossError(absl::StrCat(folder.string(), " has lost its checkpoint of step ",
                                          outcome->checkpoint(), causes.empty() ? "" : ": ",
                                          absl::StrJoin(causes, "; ")));
}

absl::StatusOr<bool> HoldsFinished(const Path& folder, const proto::Job& job) {
  const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(folder);
  if (absl::IsDataLoss(outcome.status())) return outcome.status();
  if (!IsDone(outcome) || !IsThere(RunFolder::ModelPath(folder))) return false;
  const absl::StatusOr<JobFile> before = ReadStoredJob(folder);
  if (absl::IsInvalidArgument(before.status())) return false;  // It may be a program's.
  RETURN_IF_ERROR(before.status());
  RETURN_IF_ERROR(ReadStoredPreprocessing(folder).status());
  proto::Job recorded = before->job();
  if (job.model().input().empty()) recorded.mutable_model()->clear_input();  // It was inferred.
  return JobDifferences(recorded, job).empty();
}

absl::StatusOr<std::vector<std::string>> CheckFinished(const Path& folder, const PreparedJob& job) {
  RETURN_IF_ERROR(CheckParentIsElsewhere(job.plan.message, folder));
  ASSIGN_OR_RETURN(FoundCheckpoints found, CheckpointFiles(FileSystemOf(folder), folder).Find());
  if (!found.manifests.empty()) {
    RETURN_IF_ERROR(RunFolder::CheckResumes(folder, found.manifests.back(), job.plan));
  } else if (const auto other = WhyNotFromParent(ReadParent(folder), job.plan.message)) {
    return RunFolder::Refusal(folder, *other);
  }
  // People delete the checkpoints of a job that is done.
  const std::string origin = ChecksumsIn(folder).origin;
  if (!origin.empty() && origin != RunStore::OriginOf(job.plan.message))
    return RunFolder::Refusal(folder,
                              "a run of this job on other data, or from other first weights");
  RETURN_IF_ERROR(MapStoredModel(folder).status());

  std::vector<std::string> damage = FindDamage(folder);
  for (const proto::Variant& variant : job.plan.message.variants()) {
    std::ranges::move(FindDamageInVariant(folder / RunStore::kVariants / variant.name()),
                      std::back_inserter(damage));
  }
  std::vector<std::string> warnings = std::move(found.damage);
  if (!damage.empty()) {
    warnings.push_back(absl::StrCat(Some(damage), "; to rewrite the run's files, delete ",
                                    (folder / RunStore::kStatus).string(),
                                    " and run the job again"));
  }
  if (origin.empty()) warnings.emplace_back(kOnlySampled);
  return warnings;
}

}  // namespace tally
