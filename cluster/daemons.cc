#include "cluster/daemons.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>
#include <memory>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "cluster/prepare.h"
#include "cluster/process.h"
#include "common/errors.h"
#include "common/host_limits.h"
#include "server/coordinator.h"
#include "server/epilogue.h"
#include "server/run_folder.h"
#include "server/shard.h"
#include "worker/worker.h"

namespace tally {
namespace {

constexpr std::chrono::microseconds kSpin{300};

uint32_t Entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint32_t>(1, 1U << 31)(device);
}

std::string WorkerName() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return Printable(absl::StrCat(host.data(), " pid ", getpid()));
}

Host::Options ThreadsFor(const Device& device) {
  return {.compute_threads = device.threads,
          .loader_threads = static_cast<int>(CeilDiv(device.threads, 4))};
}

// A job that has passed every check, and where it goes on from.
struct OpenJob {
  PreparedJob job;
  FoundCheckpoints checkpoints;
  std::unique_ptr<RunFolder> folder;
};

absl::StatusOr<OpenJob> BeginJob(const JobFile& file, const Path& out, const Address& address,
                                 Reporter& reporter) {
  absl::StatusOr<PreparedJob> job = PrepareJob(file.job());
  if (!job.ok()) return file.Locate(job.status());
  ASSIGN_OR_RETURN(std::unique_ptr<RunFolder> folder, RunFolder::Open(out));
  ASSIGN_OR_RETURN(FoundCheckpoints checkpoints, folder->Begin(*job, address.text()));
  for (const std::string& line : DescribeJob(*job)) reporter.Log(line);
  return OpenJob{*std::move(job), std::move(checkpoints), std::move(folder)};
}

absl::Status RunAlone(PreparedJob job, FoundCheckpoints found, RunStore& store,
                      const Checkpoints::Options& checkpoints, const Device& device,
                      std::unique_ptr<GrpcServer> server, Reporter& reporter) {
  const Capacity capacity{UsableCores(), device.lanes};
  Host::Options threads = ThreadsFor(device);
  if (job.plan.job().batch().threads_per_slice() == 1 &&
      threads.compute_threads <= capacity.cores) {
    threads.spin = kSpin;
  }
  const std::string address = Address{"127.0.0.1", server ? server->port() : 0}.text();

  Process process(threads, std::move(server), reporter);
  process.AddCoordinator(std::make_unique<Coordinator>(
      std::move(job), std::move(found),
      Coordinator::Options{.run = {.entropy = Entropy(), .checkpoints = checkpoints}}, store));
  // A push within the process copies nothing, so there is always room for it.
  process.AddShard(
      std::make_unique<Shard>(Shard::Options{.coordinator = Peer::kThisProcess,
                                             .address = address,
                                             .spare_bytes = std::numeric_limits<int64_t>::max(),
                                             .peak_memory = PeakMemory},
                              store.checkpoints()));
  process.AddWorker(std::make_unique<Worker>(Worker::Options{.coordinator = Peer::kThisProcess,
                                                             .name = WorkerName(),
                                                             .capacity = capacity,
                                                             .shard_is_local = true},
                                             *device.backend));
  return process.Run();
}

// A name in --cluster may resolve to loopback on its own host, or not yet at all, so a server with
// a name listens on every interface.
Address ListenAddress(const ServerOptions& options) {
  Address address = options.listen.value_or(options.cluster[options.shard]);
  if (address.host == "localhost") address.host = "127.0.0.1";
  if (!options.listen && !address.IsNumeric()) address.host = "0.0.0.0";
  return address;
}

struct Listener {
  std::unique_ptr<GrpcServer> server;
  Shard::Options shard;
  Address address;  // As others reach it.
};

absl::StatusOr<Listener> Listen(const ServerOptions& options, Reporter& reporter) {
  const Address local = ListenAddress(options);
  for (const Address& address : options.cluster) {
    RETURN_IF_ERROR(CheckExposure(address, options.insecure));
  }
  RETURN_IF_ERROR(CheckExposure(local, options.insecure));
  ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server, GrpcServer::Listen(local));

  Address address = options.cluster[options.shard];
  if (address.port == 0) address.port = server->port();
  const auto servers = static_cast<int>(options.cluster.size());
  reporter.Log(absl::StrCat("server ", options.shard, " of ", servers, " listens on ",
                            Address{local.host, server->port()}.text()));
  const bool is_first = options.shard == 0;
  return Listener{std::move(server),
                  {.index = options.shard,
                   .servers = servers,
                   .coordinator = is_first ? Peer::kThisProcess : options.cluster[0].text(),
                   .address = address.text(),
                   .patience = is_first ? absl::InfiniteDuration() : options.patience,
                   .spare_bytes = options.spare_bytes,
                   .peak_memory = PeakMemory},
                  address};
}

// Nothing if the job there is done, and no server comes to take it further.
absl::StatusOr<std::optional<std::string>> AwaitAddress(const Path& folder, absl::Duration patience,
                                                        Reporter& reporter) {
  static constexpr absl::Duration kWaitIfDone = absl::Seconds(5);
  const absl::Time start = absl::Now();
  for (bool first = true;; first = false) {
    if (std::optional<std::string> address = RunFolder::ReadAddress(folder)) return address;
    const absl::Duration waited = absl::Now() - start;
    if (waited >= std::min(patience, kWaitIfDone)) {
      const absl::StatusOr<proto::JobStatus> outcome = RunFolder::ReadOutcome(folder);
      if (outcome.ok() && outcome->state() == proto::JobStatus::DONE) return std::nullopt;
    }
    if (waited >= patience) break;
    if (first) reporter.Log(absl::StrCat("waiting for server 0 to start in ", folder.string()));
    absl::SleepFor(absl::Milliseconds(100));
  }
  return absl::UnavailableError(absl::StrCat(
      "no server started in ", folder.string(), " for ", absl::FormatDuration(patience),
      "; check that it is the --out of server 0, or raise --patience"));
}

absl::Status CheckJoinable(const std::string& text, bool insecure) {
  ASSIGN_OR_RETURN(const Address address, Address::Parse(text));
  return CheckExposure(address, insecure);
}

// Server 0 may come back at another address, and writes that into its folder.
Process::Resolver FollowFolder(const WorkerOptions& options, std::string first_address) {
  return [options, latest = std::move(first_address)](const std::string& address) mutable {
    if (address != options.join) return address;
    const std::optional<std::string> present = RunFolder::ReadAddress(options.join);
    if (present && CheckJoinable(*present, options.insecure).ok()) latest = *present;
    return latest;
  };
}

}  // namespace

absl::Status TrainInProcess(const JobFile& job, const Path& out,
                            const Checkpoints::Options& checkpoints, const Device& device,
                            Reporter& reporter) {
  ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server, GrpcServer::Listen({"127.0.0.1", 0}));
  ASSIGN_OR_RETURN(OpenJob open, BeginJob(job, out, {"127.0.0.1", server->port()}, reporter));
  return RunAlone(std::move(open.job), std::move(open.checkpoints), open.folder->store(),
                  checkpoints, device, std::move(server), reporter);
}

absl::Status ReplayInProcess(PreparedJob job, FoundCheckpoints checkpoints, RunStore& store,
                             const Device& device, Reporter& reporter) {
  return RunAlone(std::move(job), std::move(checkpoints), store,
                  {.every = absl::InfiniteDuration()}, device, nullptr, reporter);
}

absl::Status RunFirstServer(const JobFile& job, const ServerOptions& options, Reporter& reporter) {
  ASSIGN_OR_RETURN(Listener listener, Listen(options, reporter));
  if (RunFolder::HoldsFinished(options.out, job.job())) {
    reporter.Log(absl::StrCat(options.out.string(), " already holds this job's result"));
    ASSIGN_OR_RETURN(proto::JobStatus status, RunFolder::ReadOutcome(options.out));
    Process process({}, std::move(listener.server), reporter);
    process.AddCoordinator(std::make_unique<Epilogue>(std::move(status), options.linger));
    return process.Run();
  }
  ASSIGN_OR_RETURN(OpenJob open, BeginJob(job, options.out, listener.address, reporter));
  if (options.address_pipe >= 0) {
    dprintf(options.address_pipe, "%s", listener.address.text().c_str());
  }
  RunStore& store = open.folder->store();
  const Run::Options run{Entropy(), listener.shard.servers, options.min_workers,
                         options.checkpoints};
  Process process({.compute_threads = UsableCores()}, std::move(listener.server), reporter);
  process.AddCoordinator(std::make_unique<Coordinator>(
      std::move(open.job), std::move(open.checkpoints),
      Coordinator::Options{run, options.patience, options.linger}, store));
  process.AddShard(std::make_unique<Shard>(listener.shard, store.checkpoints()));
  return process.Run();
}

absl::Status RunOtherServer(const ServerOptions& options, Reporter& reporter) {
  ASSIGN_OR_RETURN(Listener listener, Listen(options, reporter));
  Process process({.compute_threads = UsableCores()}, std::move(listener.server), reporter);
  process.AddShard(
      std::make_unique<Shard>(listener.shard, CheckpointFiles(FileSystem::Real(), options.out)));
  return process.Run();
}

absl::Status RunWorker(const WorkerOptions& options, const Device& device, Reporter& reporter) {
  const bool joins_folder = NamesFolder(options.join);
  std::optional<std::string> address = options.join;
  if (joins_folder) {
    ASSIGN_OR_RETURN(address, AwaitAddress(options.join, options.patience, reporter));
  }
  if (!address) return absl::OkStatus();
  RETURN_IF_ERROR(CheckJoinable(*address, options.insecure));

  Process process(ThreadsFor(device), nullptr, reporter,
                  joins_folder ? FollowFolder(options, *address) : std::identity());
  process.AddWorker(
      std::make_unique<Worker>(Worker::Options{.coordinator = options.join,
                                               .name = WorkerName(),
                                               .capacity = {UsableCores(), device.lanes},
                                               .patience = options.patience},
                               *device.backend));
  return process.Run();
}

bool NamesFolder(const std::string& text) {
  return IsFolder(text) || !absl::StrContains(text, ':') ||
         (absl::StrContains(text, '/') && !absl::StrContains(text, "://"));
}

}  // namespace tally
