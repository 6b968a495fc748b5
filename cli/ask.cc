// The commands that ask a running job, or else its folder.

#include <iostream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/status_view.h"
#include "cli/terminal.h"
#include "cluster/grpc/grpc_client.h"
#include "cluster/launch/rendezvous.h"
#include "common/base/errors.h"
#include "common/base/json.h"
#include "data/files/mapped_file.h"
#include "job/sweep.h"
#include "nlohmann/json.hpp"
#include "server/results/run_history.h"
#include "server/store/run_folder.h"
#include "server/store/stored_run.h"

namespace tally {
namespace {

constexpr absl::Duration kWatchEvery = absl::Seconds(1);
// Long enough for server 0 to be started again.
constexpr absl::Duration kWatchPatience = absl::Minutes(1);

absl::StatusOr<Remote> RemoteAt(const std::string& address, const Flags& flags) {
  ASSIGN_OR_RETURN(const Address parsed, Address::Parse(address));
  ASSIGN_OR_RETURN(Credentials credentials, CredentialsOf(flags));
  RETURN_IF_ERROR(credentials.CheckExposure(parsed));
  if (NamesFolder(flags.target)) RETURN_IF_ERROR(credentials.TakeTokenFrom(flags.target));
  return Remote{parsed.text(), std::move(credentials)};
}

// Asks the job's server if it runs, and otherwise reads its folder.
template <typename Ask, typename Read>
auto AskOrRead(const Flags& flags, const Ask& ask, const Read& read) -> decltype(read()) {
  const bool is_folder = NamesFolder(flags.target);
  if (is_folder) RETURN_IF_ERROR(RunFolder::CheckOwner(flags.target));
  const std::optional<std::string> address =
      is_folder ? RunFolder::ReadAddress(flags.target) : flags.target;
  if (!address) return read();
  const absl::StatusOr<Remote> remote = RemoteAt(*address, flags);
  using Answer = decltype(read());
  Answer answer = remote.ok() ? ask(*remote) : Answer(remote.status());
  if (answer.ok() || !is_folder) return answer;
  // The job may have ended in between.
  if (RunFolder::ReadOutcome(flags.target).ok()) return read();
  if (!absl::StrContains(answer.status().message(), *address) && remote.ok()) return answer;
  return Prefixed(absl::StrCat("by ", RunFolder::AddressPath(flags.target).string(), " and ",
                               RunFolder::TokenPath(flags.target).string()),
                  answer.status());
}

// People get the curves. Scripts have metrics.jsonl.
absl::StatusOr<proto::JobStatus> StatusOf(const Flags& flags) {
  const auto ask = [&](const Remote& remote) { return remote.Status(/*with_curves=*/!flags.json); };
  ASSIGN_OR_RETURN(proto::JobStatus status,
                   AskOrRead(flags, ask, [&] { return RunFolder::ReadOutcome(flags.target); }));
  if (flags.json) status.clear_curves();
  return status;
}

Outcome Watch(const Flags& flags) {
  const bool redraws = IsTerminal() && !flags.json;
  if (redraws) std::cout << kBlankScreen;
  std::string report;
  for (absl::Time answered_at = absl::Now();; absl::SleepFor(kWatchEvery)) {
    const absl::StatusOr<proto::JobStatus> status = StatusOf(flags);
    if (!status.ok()) {
      if (!absl::IsUnavailable(status.status()) || absl::Now() > answered_at + kWatchPatience) {
        return status.status();
      }
      const std::string trouble = Printable(status.status().message()) + "\n";
      (redraws ? std::cout << OverScreen(trouble + report) : std::cerr << trouble) << std::flush;
      continue;
    }
    answered_at = absl::Now();
    report = flags.json ? JsonLine(ToJson(*status)) : StatusReport(*status) + "\n";
    if (IsOver(*status)) {
      std::cout << (redraws ? OverScreen("") : "") << report;
      return status->state() == proto::JobStatus::FAILED ? 1 : 0;
    }
    std::cout << (redraws ? OverScreen(report) : report);
    RETURN_IF_ERROR(FlushOutput());
  }
}

absl::StatusOr<Version> WriteExport(
    const Path& path, absl::FunctionRef<absl::StatusOr<Version>(const PendingFile&)> fill) {
  ASSIGN_OR_RETURN(PendingFile file, CreateOutput(path));
  ASSIGN_OR_RETURN(const Version version, fill(file));
  RETURN_IF_ERROR(file.Commit());
  return version;
}

void Warn(std::string_view text) { std::cerr << "warning: " + Printable(text) + "\n"; }

// Without a `variant`, of the one that led a sweep at the checkpoint.
absl::StatusOr<Version> CopyCheckpoint(const Path& folder, const std::string& variant,
                                       const PendingFile& file) {
  const CheckpointFiles files(FileSystem::Real(), folder);
  ASSIGN_OR_RETURN(const FoundCheckpoints found, files.Find());
  if (const absl::Status newest = CheckNewestCheckpoint(folder, found); !newest.ok()) {
    Warn(newest.message());
  } else {
    for (const std::string& damage : found.damage) Warn(damage);
  }
  if (found.manifests.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job in ", folder.string(), " has no model and no checkpoint; run it"));
  }
  const proto::Manifest& checkpoint = found.manifests.back();
  ASSIGN_OR_RETURN(const Plan plan, Plan::Resolve(checkpoint.plan()));
  const RunHistory history(plan, &checkpoint);
  ASSIGN_OR_RETURN(const int part, history.Choose(variant));
  RETURN_IF_ERROR(
      files.ReadModel(checkpoint, part, [&](const Payload& piece) { return file.Write(piece); }));
  return history[part].step();
}

absl::StatusOr<Version> CopyModel(const Flags& flags, const PendingFile& file) {
  absl::StatusOr<proto::JobStatus> status = RunFolder::ReadOutcome(flags.target);
  if (absl::IsInvalidArgument(status.status()) || absl::IsDataLoss(status.status()))
    return status.status();
  if (!status.ok()) {
    std::cerr << Printable((Path(flags.target) / RunStore::kStatus).string()) +
                     " is not there, so this is the newest checkpoint\n";
  }
  if (!status.ok() || status->state() != proto::JobStatus::DONE) {
    return CopyCheckpoint(flags.target, flags.variant, file);
  }
  ASSIGN_OR_RETURN(const Path folder, ChosenFolder(flags));
  ASSIGN_OR_RETURN(status, RunFolder::ReadOutcome(folder));
  ASSIGN_OR_RETURN(const MappedFile model, MapStoredModel(folder));
  RETURN_IF_ERROR(file.Write(model.bytes()));
  return Version(status->has_best() ? status->best().step() : status->step());
}

}  // namespace

absl::StatusOr<Path> ChosenFolder(const Flags& flags) {
  Path folder = flags.target;
  const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(folder);
  if (absl::IsDataLoss(outcome.status())) return outcome.status();
  if (absl::IsUnavailable(outcome.status()) && IsFolder(folder / RunStore::kVariants)) {
    return InputError("without ", (folder / RunStore::kStatus).string(),
                      ", the sweep has no ranking; run it to its end, or give a variant's folder");
  }
  const proto::JobStatus status = outcome.value_or(proto::JobStatus());
  std::vector<std::string> names;
  for (const proto::VariantStatus& variant : status.variants()) names.push_back(variant.name());
  if (flags.variant.empty() && names.empty()) return folder;
  int place = 0;
  if (!flags.variant.empty()) {
    ASSIGN_OR_RETURN(place, FindVariant(flags.variant, names));
  }
  if (status.variants(place).state() == proto::VariantStatus::DIVERGED) {
    return InputError("variant ", names[place], " has diverged, and has no model; choose another");
  }
  return folder / RunStore::kVariants / names[place];
}

Outcome ShowStatus(const Flags& flags) {
  if (flags.watch) return Watch(flags);
  ASSIGN_OR_RETURN(const proto::JobStatus status, StatusOf(flags));
  std::cout << (flags.json ? JsonText(ToJson(status)) : StatusReport(status));
  return 0;
}

Outcome Export(const Flags& flags) {
  RETURN_IF_ERROR(
      CheckOutputName(flags.file, "safetensors",
                      {".ckpt",  ".gguf",    ".gz",  ".h5",  ".hdf5", ".jld2",   ".json",
                       ".keras", ".mlmodel", ".npy", ".npz", ".onnx", ".pb",     ".pickle",
                       ".pkl",   ".pt",      ".pt2", ".pth", ".tar",  ".tflite", ".zip"}));
  const auto fetch = [&](const Remote& remote) {
    return WriteExport(flags.file,
                       [&](const PendingFile& file) { return remote.Export(flags.variant, file); });
  };
  const auto copy = [&] {
    return WriteExport(flags.file, [&](const PendingFile& file) { return CopyModel(flags, file); });
  };
  ASSIGN_OR_RETURN(const Version version, AskOrRead(flags, fetch, copy));
  std::cout << "wrote the weights after " << Count(version.value(), "step") << " to " << flags.file
            << "\n";
  return 0;
}

Outcome Stop(const Flags& flags) {
  const auto ask = [&](const Remote& remote) { return remote.Stop(flags.force); };
  ASSIGN_OR_RETURN(const proto::JobStatus status,
                   AskOrRead(flags, ask, [&] { return RunFolder::ReadOutcome(flags.target); }));
  if (status.state() == proto::JobStatus::FAILED) {
    return absl::AbortedError(absl::StrCat("the job has failed: ", status.error()));
  }
  const int64_t lost = status.step() - status.checkpoint();
  std::cout << (status.state() == proto::JobStatus::DONE
                    ? "the job is done"
                    : absl::StrCat(
                          "stopped",
                          lost > 0 ? " without a checkpoint, which loses " + Count(lost, "step")
                                   : "",
                          "; running the job again resumes it from step ", status.checkpoint()))
            << "\n";
  return 0;
}

}  // namespace tally
