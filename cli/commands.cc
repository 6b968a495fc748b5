#include "cli/commands.h"

#include <malloc.h>

#include <algorithm>
#include <iostream>
#include <optional>

#include "cli/console.h"
#include "cli/status_view.h"
#include "cluster/daemons.h"
#include "cluster/grpc_client.h"
#include "cluster/launcher.h"
#include "cluster/verify.h"
#include "common/errors.h"
#include "common/json.h"
#include "common/sha256.h"
#include "data/mapped_file.h"
#include "nlohmann/json.hpp"
#include "server/evaluation.h"
#include "server/run_folder.h"

namespace tally {
namespace {

Path OutFolder(const Flags& flags) {
  if (!flags.out.empty()) return flags.out;
  return "runs" /
         (flags.shard > 0 ? Path(absl::StrCat("server-", flags.shard)) : Path(flags.job).stem());
}

Checkpoints::Options CheckpointOptions(const Flags& flags) {
  return {flags.checkpoint_every, flags.keep_checkpoints};
}

Outcome Summarize(const Path& out, Console& console) {
  ASSIGN_OR_RETURN(const proto::JobStatus status, RunFolder::ReadOutcome(out));
  console.Log(absl::StrCat("done: ", ProgressLine(status),
                           status.has_eval() ? ", " + DescribeEvaluation(status.eval()) : ""));
  if (status.step() < status.steps()) console.Log("patience ran out, so the job ended early");
  if (status.has_best()) {
    console.Log(absl::StrCat("the model and its evaluation are those of step ",
                             status.best().step(), ", the best"));
  }
  if (status.skipped_steps() > 0) {
    console.Log(absl::StrCat("warning: ", Count(status.skipped_steps(), "step"),
                             " skipped for NaN or infinity"));
  }
  console.Log(absl::StrCat("model: ", RunFolder::ModelPath(out).string()));
  console.Log(absl::StrCat("sha256: ", status.digest()));
  return 0;
}

LocalCluster ClusterFor(const Flags& flags, const std::vector<DeviceRequest>& shares) {
  LocalCluster cluster{
      .servers = std::max(flags.servers, 1),
      .out = OutFolder(flags),
      .job_arguments = {"--keep-checkpoints", absl::StrCat(flags.keep_checkpoints)}};
  if (flags.checkpoint_every) {
    cluster.job_arguments.push_back("--checkpoint-every=" +
                                    absl::FormatDuration(*flags.checkpoint_every));
  }
  for (const std::string& assignment : flags.assignments) {
    cluster.job_arguments.push_back("--set=" + assignment);
  }
  cluster.job_arguments.insert(cluster.job_arguments.end(), {"--", flags.job});
  for (const DeviceRequest& share : shares) cluster.worker_arguments.push_back(share.AsFlags());
  return cluster;
}

absl::StatusOr<ServerOptions> ServerOptionsOf(const Flags& flags) {
  ServerOptions options{.shard = flags.shard,
                        .out = OutFolder(flags),
                        .insecure = flags.insecure,
                        .patience = flags.patience,
                        .spare_bytes = flags.spare_mib << 20,
                        .min_workers = flags.min_workers,
                        .checkpoints = CheckpointOptions(flags),
                        .linger = flags.linger,
                        .address_pipe = flags.address_pipe};
  for (const std::string& text : flags.cluster) {
    ASSIGN_OR_RETURN(options.cluster.emplace_back(), Address::Parse(text));
    if (options.cluster.back().port != 0 && std::ranges::count(flags.cluster, text) > 1) {
      return InputError("--cluster lists ", text, " twice; each server needs its own address");
    }
  }
  if (!flags.listen.empty()) {
    ASSIGN_OR_RETURN(options.listen, Address::Parse(flags.listen));
  }
  if (flags.shard >= std::ssize(options.cluster)) {
    return InputError("--shard ", flags.shard, " is not in a --cluster of ",
                      Count(std::ssize(options.cluster), "server"), "; shards count from 0");
  }
  if (flags.shard > 0 && options.cluster[0].port == 0) {
    return InputError("--cluster needs the real port of server 0, not 0");
  }
  return options;
}

// Asks the job's server if it runs, and otherwise reads its folder.
template <typename Ask, typename Read>
auto AskOrRead(const std::string& target, const Ask& ask, const Read& read) -> decltype(read()) {
  if (!NamesFolder(target)) {
    ASSIGN_OR_RETURN(const Address address, Address::Parse(target));
    return ask(address.text());
  }
  const std::optional<std::string> address = RunFolder::ReadAddress(target);
  if (!address) return read();
  auto answer = ask(*address);
  // The job may have ended in between.
  return answer.ok() || !RunFolder::ReadOutcome(target).ok() ? answer : read();
}

absl::StatusOr<Version> WriteExport(
    const Path& path, absl::FunctionRef<absl::StatusOr<Version>(const PendingFile&)> fill) {
  absl::StatusOr<PendingFile> file = PendingFile::Create(path);
  if (!file.ok() || IsFolder(path)) {
    return InputError("cannot write ", path.string(),
                      "; give the name of a file in a folder that exists");
  }
  ASSIGN_OR_RETURN(const Version version, fill(*file));
  RETURN_IF_ERROR(file->Commit());
  return version;
}

absl::StatusOr<Version> CopyCheckpoint(const Path& folder, const PendingFile& file) {
  const CheckpointFiles files(FileSystem::Real(), folder);
  ASSIGN_OR_RETURN(const FoundCheckpoints found, files.Find());
  if (found.manifests.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job in ", folder.string(), " has no model and no checkpoint; run it"));
  }
  ASSIGN_OR_RETURN(const Payload model, files.ReadModel(found.manifests.back()));
  RETURN_IF_ERROR(file.Write(model));
  return Version(found.manifests.back().id().version());
}

absl::StatusOr<Version> CopyModel(const Path& folder, const PendingFile& file) {
  const absl::StatusOr<proto::JobStatus> status = RunFolder::ReadOutcome(folder);
  if (absl::IsInvalidArgument(status.status())) return status.status();
  if (!status.ok() || status->state() != proto::JobStatus::DONE) {
    return CopyCheckpoint(folder, file);
  }
  ASSIGN_OR_RETURN(const MappedFile model, MappedFile::Open(RunFolder::ModelPath(folder)));
  if (Sha256(model.bytes()) != status->digest()) {
    return absl::DataLossError(
        absl::StrCat(RunFolder::ModelPath(folder).string(),
                     " has changed since it was trained; delete it and run the job again"));
  }
  RETURN_IF_ERROR(file.Write(model.bytes()));
  return Version(status->has_best() ? status->best().step() : status->step());
}

}  // namespace

Outcome Train(const Flags& flags) {
  ASSIGN_OR_RETURN(const JobFile job, JobFile::Load(flags.job, flags.assignments));
  const Path out = OutFolder(flags);
  Console console;
  if (RunFolder::HoldsFinished(out, job.job())) {
    console.Log(absl::StrCat(
        out.string(),
        " already holds this job's result; to train again, delete it or choose another --out"));
  } else if (flags.servers > 0 || flags.workers > 0) {
    ASSIGN_OR_RETURN(const SharedDevice device,
                     ShareDevice(flags.device, std::max(flags.workers, 1),
                                 job.job().batch().threads_per_slice()));
    console.Log(device.choice);
    return RunLocalCluster(ClusterFor(flags, device.shares), console);
  } else {
    ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
    console.Log(device.choice);
    RETURN_IF_ERROR(TrainInProcess(job, out, CheckpointOptions(flags), device, console));
  }
  return Summarize(out, console);
}

Outcome Serve(const Flags& flags) {
  // Gradients arrive on any of gRPC's threads. With a heap for each thread, each heap would grow to
  // the most that it ever held, and the server would pass its cap on memory.
  mallopt(M_ARENA_MAX, 1);
  ASSIGN_OR_RETURN(const ServerOptions options, ServerOptionsOf(flags));
  Console console;
  if (flags.shard > 0) {
    RETURN_IF_ERROR(RunOtherServer(options, console));
    console.Log("the job is done");
    return 0;
  }
  if (flags.job.empty()) {
    return InputError("server 0 needs the job: tally server JOB --shard 0 ...");
  }
  ASSIGN_OR_RETURN(const JobFile job, JobFile::Load(flags.job, flags.assignments));
  RETURN_IF_ERROR(RunFirstServer(job, options, console));
  return Summarize(options.out, console);
}

Outcome Work(const Flags& flags) {
  Console console;
  ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
  console.Log(device.choice);
  RETURN_IF_ERROR(RunWorker({flags.target, flags.insecure, flags.patience}, device, console));
  console.Log("the job is done");
  return 0;
}

Outcome ShowStatus(const Flags& flags) {
  ASSIGN_OR_RETURN(const proto::JobStatus status, AskOrRead(flags.target, FetchStatus, [&] {
                     return RunFolder::ReadOutcome(flags.target);
                   }));
  std::cout << (flags.json ? JsonText(ToJson(status)) : StatusReport(status));
  return 0;
}

Outcome Export(const Flags& flags) {
  const auto fetch = [&](const std::string& address) {
    return WriteExport(flags.file,
                       [&](const PendingFile& file) { return FetchExport(address, file); });
  };
  const auto copy = [&] {
    return WriteExport(flags.file,
                       [&](const PendingFile& file) { return CopyModel(flags.target, file); });
  };
  ASSIGN_OR_RETURN(const Version version, AskOrRead(flags.target, fetch, copy));
  std::cout << "wrote the weights after " << Count(version.value(), "step") << " to " << flags.file
            << "\n";
  return 0;
}

Outcome Stop(const Flags& flags) {
  ASSIGN_OR_RETURN(const proto::JobStatus status, AskOrRead(flags.target, RequestStop, [&] {
                     return RunFolder::ReadOutcome(flags.target);
                   }));
  if (status.state() == proto::JobStatus::FAILED) {
    return absl::AbortedError(absl::StrCat("the job has failed: ", status.error()));
  }
  std::cout << (status.state() == proto::JobStatus::DONE
                    ? "the job is done"
                    : absl::StrCat("stopped; the same command resumes the job from step ",
                                   status.checkpoint()))
            << "\n";
  return 0;
}

Outcome Verify(const Flags& flags) {
  Console console;
  ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
  const absl::StatusOr<Verified> verified =
      VerifyRun(flags.target, flags.assignments, device, console);
  if (absl::IsCancelled(verified.status())) return absl::CancelledError("interrupted");
  RETURN_IF_ERROR(verified.status());
  console.Log(absl::StrCat("verified: steps ", verified->from, " to ", verified->to,
                           " give the checkpoint's weights and optimizer state"));
  console.Log(absl::StrCat("sha256: ", verified->digest));
  return 0;
}

}  // namespace tally
