#include "cluster/launch/daemons.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "cluster/launch/prepare.h"
#include "cluster/launch/process.h"
#include "cluster/launch/rendezvous.h"
#include "common/base/errors.h"
#include "common/base/host_limits.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/finished_job.h"
#include "server/shard/shard.h"
#include "server/store/run_folder.h"
#include "server/store/stage_folders.h"
#include "server/store/stored_run.h"
#include "worker/program_ended.h"
#include "worker/worker.h"

namespace tally {
namespace {

constexpr std::chrono::microseconds kSpin{300};

std::string WorkerName() { return absl::StrCat(HostName(), " pid ", getpid()); }

// What a process needs to run a worker.
struct WorkerSetup {
  Host::Options threads;
  std::function<std::unique_ptr<Worker>(Worker::Options)> make_worker;
  std::function<void()> abandon = [] {};  // Lets its tasks end soon.
  MakeShardMemory shard_memory;           // See Device.
};

WorkerSetup SetupFor(const Device& device) {
  // Loaders sleep unless they are needed, and heavy augmentation needs every core.
  return {{.compute_threads = device.threads, .loader_threads = device.threads},
          [&device](Worker::Options options) {
            options.capacity = {device.cores, device.lanes};
            return std::make_unique<Worker>(std::move(options), *device.backend);
          }};
}

WorkerSetup SetupFor(attached::AttachedProgram& program) {
  // A lane's thread only waits for its process, and must not keep sums from being done. One more
  // waits for their lookups.
  return {{.compute_threads = program.lanes() + 1 + UsableCores(), .loader_threads = 1},
          [&program](Worker::Options options) {
            return std::make_unique<Worker>(std::move(options), program.Attach());
          },
          [&program] { program.Abandon(); }};
}

absl::Status RunWith(const WorkerSetup& worker, Worker::Options options, Process& process) {
  options.name = WorkerName();
  process.AddWorker(worker.make_worker(std::move(options)));
  const absl::Cleanup abandon = worker.abandon;
  return process.Run();
}

// Idle threads look out for work if no other thread needs their cores.
WorkerSetup SetupForOneProcess(const Device& device) {
  WorkerSetup worker = SetupFor(device);
  worker.shard_memory = device.shard_memory;
  if (device.threads <= UsableCores()) worker.threads.spin = kSpin;
  return worker;
}

// `files` are those of the first stage.
absl::Status RunAlone(OpenJob open, const CheckpointFiles& files, const TrainOptions& options,
                      const WorkerSetup& worker, std::unique_ptr<GrpcServer> server,
                      const LeasedRun* run, Reporter& reporter) {
  const std::string address = Address{"127.0.0.1", server ? server->port() : 0}.text();
  Process process(worker.threads, {std::move(server)}, reporter);
  process.AddCoordinator(std::make_unique<Coordinator>(
      std::move(open),
      Coordinator::Options{.run = {.entropy = Entropy(), .checkpoints = options.checkpoints},
                           .store_trouble = TroubleOf(run)}));
  // A push within the process copies nothing, so there is always room for it.
  process.AddShard(std::make_unique<Shard>(
      Shard::Options{.coordinator = Peer::kThisProcess,
                     .address = address,
                     .spare_bytes = std::numeric_limits<int64_t>::max(),
                     .peak_memory = PeakMemory,
                     .make_memory = worker.shard_memory ? worker.shard_memory : HostShardMemory,
                     .embedding_bytes = options.embedding_bytes},
      files));
  const ShardPlace place = worker.shard_memory ? ShardPlace::kThisDevice : ShardPlace::kThisProcess;
  return RunWith(worker, {.coordinator = Peer::kThisProcess, .shards = place}, process);
}

absl::StatusOr<Path> TrainAlone(PreparedJob job, int stage, const TrainOptions& options,
                                const WorkerSetup& worker, Reporter& reporter) {
  ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server,
                   GrpcServer::Listen({"127.0.0.1", 0}, options.credentials));
  const std::string address = Address{"127.0.0.1", server->port()}.text();
  ASSIGN_OR_RETURN(OwnFolders own,
                   OwnFolders::Open(options.out, address, options.patience, reporter));
  StageFolders& folders = own.folders;
  ASSIGN_OR_RETURN(OpenJob open, BeginJob(std::move(job), stage, folders, reporter));
  RETURN_IF_ERROR(folders.Announce(address, options.credentials.token));
  const absl::Cleanup report = [&] { LeaveReports(folders.last(), reporter); };
  RETURN_IF_ERROR(RunAlone(std::move(open), folders.first().store().checkpoints(), options, worker,
                           std::move(server), own.run.get(), reporter));
  return folders.last().Whereabouts();
}

Address LocalAddress(const ServerOptions& options) {
  return ListenAddress(options.cluster[options.shard], options.listen);
}

struct Listener {
  std::unique_ptr<GrpcServer> server;
  Shard::Options shard;
};

absl::Status CheckExposure(const ServerOptions& options) {
  for (const Address& address : options.cluster) {
    RETURN_IF_ERROR(options.credentials.CheckExposure(address));
  }
  return options.credentials.CheckExposure(LocalAddress(options));
}

// `coordinator` is what the shard is to dial.
absl::StatusOr<Listener> Listen(const ServerOptions& options, const Credentials& credentials,
                                const std::string& coordinator, Reporter& reporter) {
  const Address local = LocalAddress(options);
  ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server, GrpcServer::Listen(local, credentials));

  Address address = options.cluster[options.shard];
  if (address.port == 0) address.port = server->port();
  const auto servers = static_cast<int>(options.cluster.size());
  reporter.Log(absl::StrCat("server ", options.shard, " of ", servers, " listens on ",
                            Address{local.host, server->port()}.text()));
  WarnIfOpen(local, credentials, reporter);
  return Listener{std::move(server), ShardOptions(options, servers, address.text(), coordinator)};
}

// Nothing if the job is done.
absl::StatusOr<std::optional<Process::Network>> NetworkOf(const WorkerOptions& options,
                                                          absl::Duration patience,
                                                          Reporter& reporter) {
  if (options.node != nullptr)
    return Process::Network{.credentials = options.credentials, .node = options.node};
  return FindFirstServer(options.join, options.credentials, patience, reporter);
}

absl::Status Join(const WorkerOptions& options, const WorkerSetup& worker, Reporter& reporter) {
  ASSIGN_OR_RETURN(std::optional<Process::Network> network,
                   NetworkOf(options, options.patience, reporter));
  if (!network) return absl::OkStatus();
  Process process(worker.threads, *std::move(network), reporter);
  return RunWith(worker, {.coordinator = options.join, .patience = options.patience}, process);
}

}  // namespace

absl::StatusOr<bool> HoldsResult(const Path& out, const JobFile& job,
                                 const std::optional<proto::Parent>& parent, int servers,
                                 Reporter& reporter) {
  const absl::StatusOr<bool> is_finished = HoldsFinished(out, job.job());
  if (!is_finished.ok()) {
    const std::string_view damage = is_finished.status().message();
    reporter.Log(absl::StrCat("warning: ", damage.substr(0, damage.rfind("; "))));
  }
  if (!is_finished.value_or(false)) return false;
  ASSIGN_OR_RETURN(const PreparedJob prepared, Prepare(job, parent, servers));
  ASSIGN_OR_RETURN(const std::vector<std::string> warnings, CheckFinished(out, prepared));
  for (const std::string& warning : warnings) reporter.Log("warning: " + warning);
  return true;
}

absl::StatusOr<Path> TrainInProcess(const JobFile& job, const TrainOptions& options,
                                    const Device& device, Reporter& reporter) {
  ASSIGN_OR_RETURN(PreparedJob prepared, Prepare(job, options.parent));
  const WorkerSetup worker = SetupForOneProcess(device);
  return TrainAlone(std::move(prepared), /*stage=*/0, options, worker, reporter);
}

absl::StatusOr<Path> TrainInProcess(attached::AttachedProgram& program, const TrainOptions& options,
                                    Reporter& reporter) {
  Worker::Attachment attachment = program.Attach();
  RETURN_IF_ERROR(SetParent(options.parent, program.stage(), attachment.plan));
  ASSIGN_OR_RETURN(PreparedJob prepared, PrepareFromPlan(std::move(attachment.plan),
                                                         std::move(attachment.first_weights)));
  return TrainAlone(std::move(prepared), program.stage(), options, SetupFor(program), reporter);
}

absl::Status ReplayInProcess(PreparedJob job, FoundCheckpoints checkpoints, RunStore& store,
                             const Device& device, Reporter& reporter) {
  const WorkerSetup worker = SetupForOneProcess(device);
  return RunAlone(
      {std::move(job), std::move(checkpoints), /*stage=*/0, &store}, store.checkpoints(),
      {.checkpoints = {.every = absl::InfiniteDuration()}, .embedding_bytes = UsableMemory()},
      worker, /*server=*/nullptr, /*run=*/nullptr, reporter);
}

absl::StatusOr<Path> RunFirstServer(const std::optional<JobFile>& job, const ServerOptions& options,
                                    Reporter& reporter) {
  RETURN_IF_ERROR(CheckExposure(options));
  ASSIGN_OR_RETURN(Listener listener,
                   Listen(options, options.credentials, Peer::kThisProcess, reporter));
  ASSIGN_OR_RETURN(const bool is_done, job ? HoldsResult(options.out, *job, options.parent,
                                                         listener.shard.servers, reporter)
                                           : absl::StatusOr<bool>(false));
  if (is_done) {
    reporter.Log(absl::StrCat(options.out.string(), " already holds this job's result"));
    ASSIGN_OR_RETURN(proto::JobStatus status, RunFolder::ReadOutcome(options.out));
    Process process({}, {std::move(listener.server)}, reporter);
    process.AddCoordinator(std::make_unique<FinishedJob>(std::move(status), options.linger));
    RETURN_IF_ERROR(process.Run());
    return options.out;
  }
  std::optional<PreparedJob> prepared;
  if (job) {
    ASSIGN_OR_RETURN(prepared, Prepare(*job, options.parent, listener.shard.servers));
  }
  ASSIGN_OR_RETURN(OwnFolders own, OwnFolders::Open(options.out, listener.shard.address,
                                                    options.patience, reporter));
  RETURN_IF_ERROR(Coordinate(std::move(prepared), options, listener.shard, own.folders,
                             {std::move(listener.server)}, own.run.get(), reporter));
  return own.folders.last().Whereabouts();
}

absl::Status RunOtherServer(const ServerOptions& options, Reporter& reporter) {
  RETURN_IF_ERROR(CheckExposure(options));
  const Address& first = options.cluster[0];
  const std::string target = first.port == 0 ? (options.out / "").string() : first.text();
  ASSIGN_OR_RETURN(std::optional<Process::Network> network,
                   FindFirstServer(target, options.credentials, options.patience, reporter));
  if (!network) return absl::OkStatus();
  ASSIGN_OR_RETURN(Listener listener, Listen(options, network->credentials, target, reporter));
  network->server = std::move(listener.server);
  ASSIGN_OR_RETURN(const std::unique_ptr<FileSystem> files,
                   FilesWithoutLease(options.out, options.patience));
  return ServeShard(listener.shard, *files, options.out, *std::move(network), reporter);
}

absl::Status RunWorker(const WorkerOptions& options, const Device& device, Reporter& reporter) {
  return Join(options, SetupFor(device), reporter);
}

absl::Status RunWorker(const WorkerOptions& options, attached::AttachedProgram& program,
                       Reporter& reporter) {
  return Join(options, SetupFor(program), reporter);
}

void ReportProgramEnded(const WorkerOptions& options, Reporter& reporter) {
  auto network = NetworkOf(options, absl::ZeroDuration(), reporter);
  if (!network.ok() || !*network) return;
  Process process({}, **std::move(network), reporter);
  process.AddWorker(std::make_unique<ProgramEnded>(options.join));
  process.Run().IgnoreError();
}

}  // namespace tally
