#include "cli/commands.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <optional>
#include <ranges>

#include "absl/strings/str_split.h"
#include "cli/console.h"
#include "cli/status_view.h"
#include "cluster/daemons.h"
#include "cluster/grpc_client.h"
#include "cluster/interrupts.h"
#include "cluster/launcher.h"
#include "cluster/prepare.h"
#include "cluster/verify.h"
#include "common/errors.h"
#include "common/host_limits.h"
#include "common/json.h"
#include "common/sha256.h"
#include "common/sweep.h"
#include "data/mapped_file.h"
#include "nlohmann/json.hpp"
#include "server/evaluation.h"
#include "server/run_folder.h"
#include "server/standings.h"

namespace tally {
namespace {

Path OutFolder(const Flags& flags) {
  if (!flags.out.empty()) return flags.out;
  if (flags.job.empty() && flags.shard == 0) {
    // The script, if the command has one.
    const auto is_script = [](const std::string& word) {
      return Path(word).has_extension() && Exists(word);
    };
    const auto words = flags.program | std::views::drop(1);
    const auto script = std::ranges::find_if(words, is_script);
    return "runs" / (script != words.end() ? Path(*script).stem() : "program");
  }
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
  if (!status.variants().empty()) {
    for (const std::string_view line : absl::StrSplit(RankingTable(status), '\n'))
      console.Log(std::string(line));
    console.Log(absl::StrCat("every variant has its folder in ",
                             (out / RunStore::kVariants).string(), "; the best is ",
                             status.variants(0).name()));
  } else if (status.step() < status.steps()) {
    console.Log("patience ran out, so the job ended early");
  }
  if (status.has_best()) {
    console.Log(absl::StrCat("the model and its evaluation are those of step ",
                             status.best().step(), ", the best"));
  }
  if (status.skipped_steps() > 0) {
    console.Log(absl::StrCat("warning: ", Count(status.skipped_steps(), "step"),
                             " skipped for NaN or infinity"));
  }
  if (status.has_step_time()) console.Log(StepTimeLine(status.step_time()));
  console.Log(absl::StrCat("model: ", RunFolder::ModelPath(out).string()));
  console.Log(absl::StrCat("sha256: ", status.digest()));
  return 0;
}

LocalCluster ClusterFor(const Flags& flags, const std::vector<DeviceRequest>& shares) {
  LocalCluster cluster{
      .servers = std::max(flags.servers, 1),
      .out = OutFolder(flags),
      .job_arguments = {"--keep-checkpoints", absl::StrCat(flags.keep_checkpoints)}};
  if (!flags.trace.empty()) cluster.common_arguments = {"--trace=" + flags.trace};
  if (flags.checkpoint_every) {
    cluster.job_arguments.push_back("--checkpoint-every=" +
                                    absl::FormatDuration(*flags.checkpoint_every));
  }
  for (const std::string& assignment : flags.assignments) {
    cluster.job_arguments.push_back("--set=" + assignment);
  }
  if (!flags.job.empty())
    cluster.job_arguments.insert(cluster.job_arguments.end(), {"--", flags.job});
  for (const DeviceRequest& share : shares) cluster.worker_arguments.push_back(share.AsFlags());
  return cluster;
}

absl::StatusOr<std::unique_ptr<attached::Crew>> StartCrew(const Flags& flags, Console& console) {
  using Shown = attached::Crew::Shown;
  attached::Crew::Options options{
      .command = flags.program,
      .capacity = {flags.device.cores > 0 ? flags.device.cores : UsableCores(), flags.device.lanes},
      .shown = flags.show_output == "main"
                   ? Shown::kMain
                   : (flags.show_output == "all" ? Shown::kAll : Shown::kNone),
      .timeout = flags.lane_timeout,
      .log = [&console](const std::string& line) { console.Log(line); }};
  ASSIGN_OR_RETURN(options.gpus, GpusForProgram(flags.device));
  if (!flags.inherited.empty()) options.inherited = {flags.inherited[0], flags.inherited[1]};
  if (!flags.program_output.empty())
    options.output = {flags.program_output[0], flags.program_output[1]};
  return attached::Crew::Start(std::move(options));
}

absl::Status FinishCrew(attached::Crew& crew, const Flags& flags) {
  // The launcher tells every worker to end with the job, and kills those that it will not wait for.
  return crew.Finish([&] { return flags.program_output.empty() && CaughtInterrupt(); });
}

Outcome LaunchProgram(const Flags& flags, Console& console) {
  ASSIGN_OR_RETURN(const auto shares, ShareForProgram(flags.device, std::max(flags.workers, 1)));
  LocalCluster cluster = ClusterFor(flags, shares);
  cluster.has_program = true;
  cluster.job_arguments.emplace_back("--no-progress-bar");
  // The workers' own lines go to their logs, and their programs' come here.
  const std::string output = absl::StrCat(dup(STDOUT_FILENO), ",", dup(STDERR_FILENO));
  std::string shown = flags.show_output;
  for (std::vector<std::string>& arguments : cluster.worker_arguments) {
    arguments.insert(arguments.end(), {"--program-output", output, "--show-output", shown});
    if (flags.lane_timeout)
      arguments.push_back("--lane-timeout=" + absl::FormatDuration(*flags.lane_timeout));
    arguments.emplace_back("--");
    arguments.insert(arguments.end(), flags.program.begin(), flags.program.end());
    if (shown == "main") shown = "none";
  }
  return RunLocalCluster(cluster, console);
}

Outcome TrainProgram(const Flags& flags) {
  if (!flags.job.empty() || !flags.assignments.empty()) {
    return InputError("an attached program sets up its own job; remove ",
                      flags.job.empty() ? "--set" : "JOB", ", or '-- PROGRAM'");
  }
  Console console(/*with_bar=*/false);
  RETURN_IF_ERROR(console.TraceTo(flags.trace, "tally train", /*fresh=*/true));
  if (flags.servers > 0 || flags.workers > 0) return LaunchProgram(flags, console);
  ASSIGN_OR_RETURN(const auto crew, StartCrew(flags, console));
  const Path out = OutFolder(flags);
  RETURN_IF_ERROR(TrainInProcess(*crew, out, CheckpointOptions(flags), console));
  RETURN_IF_ERROR(Summarize(out, console).status());
  RETURN_IF_ERROR(FinishCrew(*crew, flags));
  return 0;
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

// Without a `variant`, of the one that led a sweep at the checkpoint.
absl::StatusOr<Version> CopyCheckpoint(const Path& folder, const std::string& variant,
                                       const PendingFile& file) {
  const CheckpointFiles files(FileSystem::Real(), folder);
  ASSIGN_OR_RETURN(const FoundCheckpoints found, files.Find());
  if (found.manifests.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job in ", folder.string(), " has no model and no checkpoint; run it"));
  }
  const proto::Manifest& checkpoint = found.manifests.back();
  ASSIGN_OR_RETURN(const PreparedJob job, PrepareFromPlan(checkpoint.plan(), {}));
  const Standings standings(job, &checkpoint);
  ASSIGN_OR_RETURN(const int part, standings.Choose(variant));
  ASSIGN_OR_RETURN(const Payload model, files.ReadModel(checkpoint, part));
  RETURN_IF_ERROR(file.Write(model));
  return standings[part].step();
}

absl::StatusOr<Version> CopyModel(const Flags& flags, const PendingFile& file) {
  absl::StatusOr<proto::JobStatus> status = RunFolder::ReadOutcome(flags.target);
  if (absl::IsInvalidArgument(status.status())) return status.status();
  if (!status.ok() || status->state() != proto::JobStatus::DONE) {
    return CopyCheckpoint(flags.target, flags.variant, file);
  }
  ASSIGN_OR_RETURN(const Path folder, ChosenFolder(flags));
  ASSIGN_OR_RETURN(status, RunFolder::ReadOutcome(folder));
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

absl::StatusOr<Path> ChosenFolder(const Flags& flags) {
  Path folder = flags.target;
  const proto::JobStatus status = RunFolder::ReadOutcome(folder).value_or(proto::JobStatus());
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

Outcome Train(const Flags& flags) {
  if (!flags.program.empty() || !flags.inherited.empty()) return TrainProgram(flags);
  if (flags.job.empty())
    return InputError("give a JOB file, or '-- PROGRAM'; see tally train --help");
  ASSIGN_OR_RETURN(const JobFile job, JobFile::Load(flags.job, flags.assignments));
  const Path out = OutFolder(flags);
  Console console;
  const bool is_finished = RunFolder::HoldsFinished(out, job.job());
  if (!is_finished) RETURN_IF_ERROR(console.TraceTo(flags.trace, "tally train", /*fresh=*/true));
  if (is_finished) {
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
  Console console(flags.progress_bar);
  RETURN_IF_ERROR(
      console.TraceTo(flags.trace, absl::StrCat("server ", flags.shard), /*fresh=*/false));
  if (flags.shard > 0) {
    RETURN_IF_ERROR(RunOtherServer(options, console));
    console.Log("the job is done");
    return 0;
  }
  std::optional<JobFile> job;
  if (!flags.job.empty()) {
    ASSIGN_OR_RETURN(job, JobFile::Load(flags.job, flags.assignments));
  } else if (!flags.assignments.empty()) {
    return InputError("--set changes a job file; give server 0 one: tally server JOB ...");
  }
  RETURN_IF_ERROR(RunFirstServer(job, options, console));
  return Summarize(options.out, console);
}

Outcome Work(const Flags& flags) {
  Console console;
  RETURN_IF_ERROR(console.TraceTo(flags.trace, "worker", /*fresh=*/false));
  const WorkerOptions options{flags.target, flags.insecure, flags.patience};
  if (flags.program.empty()) {
    ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
    console.Log(device.choice);
    RETURN_IF_ERROR(RunWorker(options, device, console));
  } else {
    ASSIGN_OR_RETURN(const auto crew, StartCrew(flags, console));
    RETURN_IF_ERROR(RunWorker(options, *crew, console));
    RETURN_IF_ERROR(FinishCrew(*crew, flags));
  }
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
    return WriteExport(flags.file, [&](const PendingFile& file) {
      return FetchExport(address, flags.variant, file);
    });
  };
  const auto copy = [&] {
    return WriteExport(flags.file, [&](const PendingFile& file) { return CopyModel(flags, file); });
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
