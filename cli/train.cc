// The commands that run a job, or a part of one.

#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/program.h"
#include "cli/views/status_view.h"
#include "cluster/grpc/grpc_server.h"
#include "cluster/launch/daemons.h"
#include "cluster/launch/launcher.h"
#include "cluster/launch/node_servers.h"
#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "common/storage/buckets.h"
#include "server/results/evaluation.h"
#include "server/store/parent_run.h"
#include "server/store/run_folder.h"
#include "server/store/stage_folders.h"

namespace tally {
namespace {

Checkpoints::Options CheckpointOptions(const Flags& flags) {
  return {flags.checkpoint_every, flags.keep_checkpoints};
}

// The servers of a local cluster share one host's memory.
int64_t EmbeddingBytes(const Flags& flags) {
  if (flags.embedding_mib) return *flags.embedding_mib << 20;
  return UsableMemory() / 5 * 4 / (flags.is_launched ? std::max(std::ssize(flags.cluster), 1L) : 1);
}

absl::StatusOr<std::optional<proto::Parent>> ParentOf(const Flags& flags) {
  if (flags.from.empty()) return std::nullopt;
  return ParseParent(flags.from);
}

// `fresh` is that of Trace::Open.
absl::Status Prepare(Console& console, const Flags& flags, bool fresh) {
  if (!flags.token_file.empty() && IsPublic(flags.token_file)) {
    console.Log(absl::StrCat("warning: other users can read ", flags.token_file, "; chmod 600 it"));
  }
  return console.TraceTo(flags.trace, fresh);
}

absl::StatusOr<std::unique_ptr<HealthPort>> ListenForProbes(const Flags& flags) {
  if (flags.health.empty()) return nullptr;
  ASSIGN_OR_RETURN(const Address address, Address::Parse(flags.health));
  return HealthPort::Listen(address);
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
  } else if (status.stopped_by_hook()) {
    console.Log("a hook has stopped the job");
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
  if (const Path report = out / RunStore::kReport; IsThere(report)) {
    console.Log("report: " + report.string());
  }
  if (!status.ema_digest().empty())
    console.Log("averaged weights: " + (out / RunStore::kEmaModel).string());
  console.Log(absl::StrCat("model: ", RunFolder::ModelPath(out).string()));
  console.Log(absl::StrCat("sha256: ", status.digest()));
  return 0;
}

// For a daemon that has no result to print. Its supervisor would start it again if a gap in its log
// made it fail.
Outcome TakeLeave(Console& console) {
  console.Log("the job is done");
  std::clearerr(stdout);
  return 0;
}

LocalCluster ClusterFor(const Flags& flags, const std::vector<DeviceRequest>& shares) {
  LocalCluster cluster{std::max(flags.servers, 1), OutFolder(flags), flags.command_line};
  cluster.has_token = !flags.token_file.empty();
  for (const DeviceRequest& share : shares) cluster.worker_arguments.push_back(share.AsFlags());
  return cluster;
}

bool WantsDaemons(const Flags& flags) { return flags.servers > 0 || flags.workers > 0; }

// Also starts the page.
absl::StatusOr<TrainOptions> PrepareAlone(const Flags& flags, Console& console) {
  TrainOptions options{OutFolder(flags), CheckpointOptions(flags), EmbeddingBytes(flags)};
  ASSIGN_OR_RETURN(options.parent, ParentOf(flags));
  ASSIGN_OR_RETURN(options.credentials, CredentialsOf(flags));
  RETURN_IF_ERROR(options.credentials.DrawTokenFor(options.out));
  RETURN_IF_ERROR(console.ServePage(flags.http, options.out, options.credentials));
  return options;
}

Outcome TrainProgram(const Flags& flags) {
  if (!flags.job.empty() || !flags.assignments.empty()) {
    return InputError("an attached program sets up its own job; remove ",
                      flags.job.empty() ? "--set" : "JOB", ", or '-- PROGRAM'");
  }
  Console console(flags, "train", /*with_bar=*/false);
  RETURN_IF_ERROR(Prepare(console, flags, /*fresh=*/true));
  if (WantsDaemons(flags)) {
    ASSIGN_OR_RETURN(const auto shares, ShareForProgram(flags.device, std::max(flags.workers, 1)));
    LocalCluster cluster = ClusterFor(flags, shares);
    Attach(flags, cluster);
    return RunLocalCluster(cluster, console);
  }
  ASSIGN_OR_RETURN(const TrainOptions options, PrepareAlone(flags, console));
  ASSIGN_OR_RETURN(const auto program, StartProgram(flags, console));
  for (bool goes_on = true; goes_on;) {
    ASSIGN_OR_RETURN(const Path folder, TrainInProcess(*program, options, console));
    RETURN_IF_ERROR(Summarize(folder, console).status());
    ASSIGN_OR_RETURN(goes_on, FinishProgram(*program, flags));
  }
  return 0;
}

absl::Status WorkThroughJobs(attached::AttachedProgram& program, const WorkerOptions& options,
                             const Flags& flags, Console& console) {
  absl::StatusOr<bool> goes_on = true;
  while (goes_on.value_or(false)) {
    RETURN_IF_ERROR(RunWorker(options, program, console));
    goes_on = FinishProgram(program, flags);
  }
  // A worker that is interrupted may be started again, and go on.
  if (program.has_result() && program.may_continue() && !absl::IsCancelled(goes_on.status()))
    ReportProgramEnded(options, console);
  return goes_on.status();
}

// Those that a node has too.
absl::StatusOr<ServerOptions> CommonServerOptions(const Flags& flags) {
  ServerOptions options{
      .shard = flags.shard,
      .out = OutFolder(flags),
      .patience = flags.patience,
      .spare_bytes = flags.spare_mib << 20,
      .embedding_bytes = EmbeddingBytes(flags),
      .min_workers = flags.min_workers,
      .checkpoints = CheckpointOptions(flags),
      .linger = flags.linger,
      .stage_patience = flags.is_launched ? absl::InfiniteDuration() : flags.patience,
      .address_pipe = flags.address_pipe};
  ASSIGN_OR_RETURN(options.parent, ParentOf(flags));
  ASSIGN_OR_RETURN(options.credentials, CredentialsOf(flags));
  return options;
}

absl::StatusOr<ServerOptions> ServerOptionsOf(const Flags& flags) {
  ASSIGN_OR_RETURN(ServerOptions options, CommonServerOptions(flags));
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
  if (flags.shard > 0 && options.cluster[0].port == 0 && flags.out.empty()) {
    return InputError(
        "--cluster needs the real port of server 0, or else --out the folder of server 0");
  }
  // On a free port, it is found through its folder, and so a token costs its peers nothing.
  if (flags.shard == 0 && options.cluster[0].port == 0)
    RETURN_IF_ERROR(options.credentials.DrawTokenFor(options.out));
  return options;
}

absl::StatusOr<NodeOptions> NodeOptionsOf(const Flags& flags) {
  if (flags.job.empty() == flags.program.empty())
    return InputError("give either a JOB file, or '-- PROGRAM'; see tally node --help");
  if (flags.job.empty() && !flags.assignments.empty())
    return InputError("an attached program sets up its own job; remove --set");
  if (flags.lease < absl::Milliseconds(500) || flags.lease > absl::Hours(1))
    return InputError("--lease must be from 0.5s to 1h");
  NodeOptions options{.servers = std::max(flags.servers, 1), .lease = flags.lease};
  ASSIGN_OR_RETURN(options.server, CommonServerOptions(flags));
  options.server.linger = absl::ZeroDuration();  // Latecomers learn of the end from the lease.
  if (!flags.listen.empty()) {
    ASSIGN_OR_RETURN(options.server.listen, Address::Parse(flags.listen));
  }
  if (!flags.advertise.empty()) {
    const absl::StatusOr<Address> host = Address::Parse(flags.advertise + ":0");
    ASSIGN_OR_RETURN(options.advertise, host.ok() ? host : Address::Parse(flags.advertise));
  }
  return options;
}

}  // namespace

Outcome Train(const Flags& flags) {
  if (!flags.program.empty() || !flags.inherited.empty()) return TrainProgram(flags);
  if (flags.job.empty())
    return InputError("give a JOB file, or '-- PROGRAM'; see tally train --help");
  ASSIGN_OR_RETURN(const JobFile job, JobFile::Load(flags.job, flags.assignments));
  const Path out = OutFolder(flags);
  Console console(flags, "train");
  ASSIGN_OR_RETURN(const std::optional<proto::Parent> parent, ParentOf(flags));
  ASSIGN_OR_RETURN(const bool is_done,
                   HoldsResult(out, job, parent, std::max(flags.servers, 1), console));
  if (is_done) {
    console.Log(absl::StrCat(
        out.string(),
        " already holds this job's result; to train again, delete it or choose another --out"));
    return Summarize(out, console);
  }
  RETURN_IF_ERROR(Prepare(console, flags, /*fresh=*/true));
  if (WantsDaemons(flags)) {
    ASSIGN_OR_RETURN(const SharedDevice device,
                     ShareDevice(flags.device, std::max(flags.workers, 1)));
    console.Log(device.choice);
    return RunLocalCluster(ClusterFor(flags, device.shares), console);
  }
  ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
  console.Log(device.choice);
  ASSIGN_OR_RETURN(const TrainOptions options, PrepareAlone(flags, console));
  ASSIGN_OR_RETURN(const Path folder, TrainInProcess(job, options, device, console));
  return Summarize(folder, console);
}

Outcome Serve(const Flags& flags) {
  // Gradients arrive on any of gRPC's threads. With a heap for each thread, each heap would grow to
  // the most that it ever held, and the server would pass its cap on memory.
  mallopt(M_ARENA_MAX, 1);
  ASSIGN_OR_RETURN(const ServerOptions options, ServerOptionsOf(flags));
  ASSIGN_OR_RETURN(const auto probes, ListenForProbes(flags));
  Console console(flags, absl::StrCat("server ", flags.shard), flags.progress_bar);
  RETURN_IF_ERROR(Prepare(console, flags, /*fresh=*/false));
  if (flags.shard > 0) {
    RETURN_IF_ERROR(RunOtherServer(options, console));
    return TakeLeave(console);
  }
  std::optional<JobFile> job;
  if (!flags.job.empty()) {
    ASSIGN_OR_RETURN(job, JobFile::Load(flags.job, flags.assignments));
  } else if (!flags.assignments.empty()) {
    return InputError("--set changes a job file; give server 0 one: tally server JOB ...");
  }
  RETURN_IF_ERROR(console.ServePage(flags.http, options.out, options.credentials));
  ASSIGN_OR_RETURN(const Path folder, RunFirstServer(job, options, console));
  return Summarize(folder, console);
}

Outcome Work(const Flags& flags) {
  ASSIGN_OR_RETURN(const Credentials credentials, CredentialsOf(flags));
  ASSIGN_OR_RETURN(const auto probes, ListenForProbes(flags));
  Console console(flags, "worker");
  RETURN_IF_ERROR(Prepare(console, flags, /*fresh=*/false));
  const WorkerOptions options{flags.target, credentials, flags.patience};
  if (flags.program.empty()) {
    ASSIGN_OR_RETURN(const Device device, ChooseDevice(flags.device));
    console.Log(device.choice);
    RETURN_IF_ERROR(RunWorker(options, device, console));
  } else {
    ASSIGN_OR_RETURN(const auto program, StartProgram(flags, console));
    RETURN_IF_ERROR(WorkThroughJobs(*program, options, flags, console));
  }
  return TakeLeave(console);
}

Outcome RunNode(const Flags& flags) {
  ASSIGN_OR_RETURN(NodeOptions options, NodeOptionsOf(flags));
  const Path out = options.server.out;
  std::optional<JobFile> job;
  if (!flags.job.empty()) {
    ASSIGN_OR_RETURN(job, JobFile::Load(flags.job, flags.assignments));
  }
  ASSIGN_OR_RETURN(const auto probes, ListenForProbes(flags));
  Console console(flags, "node", /*with_bar=*/job.has_value());
  RETURN_IF_ERROR(Prepare(console, flags, /*fresh=*/false));
  // The worker is made ready first, so that a node which cannot work takes no shard.
  std::optional<Device> device;
  std::unique_ptr<attached::AttachedProgram> program;
  if (job) {
    ASSIGN_OR_RETURN(device, ChooseDevice(flags.device));
    console.Log(device->choice);
  } else {
    ASSIGN_OR_RETURN(program, StartProgram(flags, console));
  }
  ASSIGN_OR_RETURN(const auto node, NodeServers::Start(job, std::move(options), console));
  const WorkerOptions worker = node->worker_options();
  RETURN_IF_ERROR(console.ServePage(flags.http, out, worker.credentials));
  RETURN_IF_ERROR(node->Finish(job ? RunWorker(worker, *device, console)
                                   : WorkThroughJobs(*program, worker, flags, console)));
  const Path folder = job ? out : StageFolders::LastIn(out);
  return IsDone(RunFolder::ReadOutcome(folder)) ? Summarize(folder, console) : TakeLeave(console);
}

}  // namespace tally
