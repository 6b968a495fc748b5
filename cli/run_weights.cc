#include "cli/run_weights.h"

#include <filesystem>
#include <iostream>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/remote_job.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "common/protocol/plan.h"
#include "common/storage/buckets.h"
#include "job/sweep.h"
#include "server/results/run_history.h"
#include "server/store/checkpoint_model.h"
#include "server/store/run_folder.h"
#include "server/store/run_store.h"
#include "server/store/stored_run.h"

namespace tally {
namespace {

using Source = WeightsOrigin::Source;

enum class IfNewestIsLost : uint8_t { kWarn, kFail };

// A running job may delete a checkpoint while it is being read.
constexpr int kCheckpointAttempts = 10;

void Warn(std::string_view text) { std::cerr << "warning: " + Printable(text) + "\n"; }

// The name of the variant that is wanted, or of the best; empty if there is no sweep.
absl::StatusOr<std::string> ChooseVariant(const std::string& wanted,
                                          const proto::JobStatus& status) {
  std::vector<std::string> names;
  for (const proto::VariantStatus& variant : status.variants()) names.push_back(variant.name());
  if (wanted.empty() && names.empty()) return "";
  int place = 0;
  if (!wanted.empty()) {
    ASSIGN_OR_RETURN(place, FindVariant(wanted, names));
  }
  if (status.variants(place).state() == proto::VariantStatus::DIVERGED) {
    return InputError("variant ", names[place], " has diverged, and has no model; choose another");
  }
  return names[place];
}

absl::StatusOr<MappedFile> MapAverage(const Path& folder, const proto::JobStatus& status) {
  if (status.ema_digest().empty())
    return InputError("this run keeps no averaged weights; train it with 'ema'");
  const Path path = folder / RunStore::kEmaModel;
  ASSIGN_OR_RETURN(MappedFile file, MapStored(path));
  if (file.Sha256() == status.ema_digest()) return file;
  return absl::DataLossError(
      absl::StrCat(path.string(), " has changed since it was trained; restore it, or delete ",
                   (folder / RunStore::kStatus).string(), " and run the job again"));
}

absl::StatusOr<MappedWeights> MapModel(const Flags& flags, const proto::JobStatus& outcome) {
  ASSIGN_OR_RETURN(const std::string variant, ChooseVariant(flags.variant, outcome));
  Path folder = flags.target;
  if (!variant.empty()) folder = folder / RunStore::kVariants / variant;
  ASSIGN_OR_RETURN(const proto::JobStatus status, RunFolder::ReadOutcome(folder));
  ASSIGN_OR_RETURN(MappedFile file,
                   flags.ema ? MapAverage(folder, status) : MapStoredModel(folder));
  const Version version(status.has_best() && !flags.ema ? status.best().step() : status.step());
  return MappedWeights{{Source::kModel, version, variant, flags.ema}, std::move(file), folder};
}

// People copy a finished run without its status or its checkpoints. Its result tells of the model.
bool HasOnlyAModel(const Flags& flags) {
  const auto found = CheckpointFiles(FileSystemOf(flags.target), flags.target).Find();
  return !flags.ema && flags.variant.empty() && found.ok() && found->manifests.empty() &&
         IsThere(RunFolder::ModelPath(flags.target));
}

absl::StatusOr<MappedWeights> MapByResult(const Path& folder) {
  ASSIGN_OR_RETURN(MappedFile file, MapStoredModel(folder));
  ASSIGN_OR_RETURN(const std::string text,
                   FileSystemOf(folder).ReadAll(folder / RunStore::kResult));
  proto::JobStatus result;
  RETURN_IF_ERROR(FromJson(text, result));
  const Version version(result.has_eval() ? result.eval().step() : result.steps());
  return MappedWeights{{Source::kModel, version}, std::move(file), folder};
}

// Without a variant, of the one that led a sweep at the checkpoint.
absl::StatusOr<WeightsOrigin> CopyCheckpoint(const Flags& flags, IfNewestIsLost if_lost,
                                             const PendingFile& file) {
  const CheckpointFiles files(FileSystemOf(flags.target), flags.target);
  ASSIGN_OR_RETURN(const FoundCheckpoints found, files.Find());
  if (absl::Status newest = CheckNewestCheckpoint(flags.target, found); !newest.ok()) {
    if (if_lost == IfNewestIsLost::kFail) return newest;
    Warn(newest.message());
  } else {
    for (const std::string& damage : found.damage) Warn(damage);
  }
  if (found.manifests.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job in ", flags.target, " has no model and no checkpoint; run it"));
  }
  const proto::Manifest& checkpoint = found.manifests.back();
  ASSIGN_OR_RETURN(const Plan plan, Plan::Resolve(checkpoint.plan()));
  const RunHistory history(plan, &checkpoint);
  ASSIGN_OR_RETURN(const int part, history.Choose(flags.variant));
  RETURN_IF_ERROR(file.Clear());
  RETURN_IF_ERROR(ReadModel(
      files, checkpoint, part, [&](const Payload& piece) { return file.Write(piece); }, flags.ema));
  return WeightsOrigin{Source::kCheckpoint, history[part].step(), history.NameOf(part), flags.ema};
}

absl::StatusOr<WeightsOrigin> CopyFromFolder(const Flags& flags, IfNewestIsLost if_lost,
                                             const PendingFile& file) {
  const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(flags.target);
  if (absl::IsInvalidArgument(outcome.status()) || absl::IsDataLoss(outcome.status()))
    return outcome.status();
  if (IsDone(outcome)) {
    ASSIGN_OR_RETURN(const MappedWeights model, MapModel(flags, *outcome));
    RETURN_IF_ERROR(file.Clear());
    RETURN_IF_ERROR(file.Write(model.file.bytes()));
    return model.origin;
  }
  const bool is_running = RunFolder::ReadAddress(flags.target).has_value();
  if (!outcome.ok() && !is_running) {
    std::cerr << Printable((Path(flags.target) / RunStore::kStatus).string()) +
                     " is not there, so this is the newest checkpoint\n";
  }
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<WeightsOrigin> origin = CopyCheckpoint(flags, if_lost, file);
    if (origin.ok() || !is_running || attempt == kCheckpointAttempts) return origin;
  }
}

// `Remote::Export` does not say which variant it has chosen, so this chooses first.
absl::StatusOr<WeightsOrigin> Fetch(const Flags& flags, const Remote& remote,
                                    const PendingFile& file) {
  std::string variant = flags.variant;
  if (variant.empty()) {
    ASSIGN_OR_RETURN(const proto::JobStatus status, remote.Status(/*with_curves=*/false));
    ASSIGN_OR_RETURN(variant, ChooseVariant("", status));
  }
  ASSIGN_OR_RETURN(const Version version, remote.Export(variant, file));
  return WeightsOrigin{Source::kRunningJob, version, variant};
}

absl::StatusOr<WeightsOrigin> Copy(const Flags& flags, IfNewestIsLost if_lost,
                                   const PendingFile& file) {
  const auto read = [&] { return CopyFromFolder(flags, if_lost, file); };
  if (!flags.ema)
    return AskOrRead(flags, [&](const Remote& remote) { return Fetch(flags, remote, file); }, read);
  if (NamesFolder(flags.target)) return read();
  return InputError("--ema reads a checkpoint; give the job's folder in place of its address");
}

}  // namespace

std::string WeightsOrigin::Describe() const {
  return absl::StrCat("the ", ema ? "averaged " : "", "weights after ",
                      Count(version.value(), "step"));
}

absl::StatusOr<WeightsOrigin> CopyWeights(const Flags& flags, const PendingFile& file) {
  return Copy(flags, IfNewestIsLost::kWarn, file);
}

absl::StatusOr<MappedWeights> MapWeights(const Flags& flags) {
  const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(flags.target);
  if (IsDone(outcome)) return MapModel(flags, *outcome);
  if (HasOnlyAModel(flags)) return MapByResult(flags.target);
  std::error_code error;
  const Path scratch = std::filesystem::temp_directory_path(error);
  if (error) return InputError("there is no folder for temporary files; set TMPDIR to one");
  // It is never committed, and the mapping outlives its name.
  ASSIGN_OR_RETURN(const PendingFile copy,
                   PendingFile::Create(scratch / "tally-weights", Readers::kOwner));
  ASSIGN_OR_RETURN(WeightsOrigin origin, Copy(flags, IfNewestIsLost::kFail, copy));
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(copy.draft_path()));
  return MappedWeights{std::move(origin), std::move(file), flags.target};
}

}  // namespace tally
