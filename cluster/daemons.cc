#include "cluster/daemons.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>
#include <memory>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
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

// What a process needs to run a worker.
struct Hands {
  Host::Options threads;
  std::function<std::unique_ptr<Worker>(Worker::Options)> make_worker;
  std::function<void()> abandon = [] {};  // Lets its tasks end soon.
};

Hands HandsOf(const Device& device) {
  // Loaders sleep unless they are needed, and heavy augmentation needs every core.
  return {{.compute_threads = device.threads, .loader_threads = device.threads},
          [&device](Worker::Options options) {
            options.capacity = {UsableCores(), device.lanes};
            return std::make_unique<Worker>(std::move(options), *device.backend);
          }};
}

Hands HandsOf(attached::Crew& crew) {
  // A lane's thread only waits for its process, and must not keep sums from being done.
  return {{.compute_threads = crew.lanes() + UsableCores(), .loader_threads = 1},
          [&crew](Worker::Options options) {
            return std::make_unique<Worker>(std::move(options), crew.Attach());
          },
          [&crew] { crew.Abandon(); }};
}

absl::Status RunWith(const Hands& hands, Worker::Options options, Process& process) {
  options.name = WorkerName();
  process.AddWorker(hands.make_worker(std::move(options)));
  const absl::Cleanup abandon = hands.abandon;
  return process.Run();
}

absl::StatusOr<PreparedJob> Prepare(const JobFile& file) {
  absl::StatusOr<PreparedJob> job = PrepareJob(file.job());
  if (!job.ok()) return file.Locate(job.status());
  return job;
}

absl::StatusOr<OpenJob> BeginJob(PreparedJob job, RunFolder& folder, Reporter& reporter) {
  ASSIGN_OR_RETURN(FoundCheckpoints checkpoints, folder.Begin(job));
  for (const std::string& line : DescribeJob(job)) reporter.Log(line);
  return OpenJob{std::move(job), std::move(checkpoints)};
}

// Idle threads look out for work if no other thread needs their cores.
Hands HandsAlone(const Device& device, const PreparedJob& job) {
  Hands hands = HandsOf(device);
  if (job.plan.job().batch().threads_per_slice() == 1 && device.threads <= UsableCores())
    hands.threads.spin = kSpin;
  return hands;
}

absl::Status RunAlone(OpenJob open, RunStore& store, const Checkpoints::Options& checkpoints,
                      const Hands& hands, std::unique_ptr<GrpcServer> server, Reporter& reporter) {
  const std::string address = Address{"127.0.0.1", server ? server->port() : 0}.text();
  Process process(hands.threads, std::move(server), reporter);
  process.AddCoordinator(std::make_unique<Coordinator>(
      std::move(open.job), std::move(open.checkpoints),
      Coordinator::Options{.run = {.entropy = Entropy(), .checkpoints = checkpoints}}, store));
  // A push within the process copies nothing, so there is always room for it.
  process.AddShard(
      std::make_unique<Shard>(Shard::Options{.coordinator = Peer::kThisProcess,
                                             .address = address,
                                             .spare_bytes = std::numeric_limits<int64_t>::max(),
                                             .peak_memory = PeakMemory},
                              store.checkpoints()));
  return RunWith(hands, {.coordinator = Peer::kThisProcess, .shard_is_local = true}, process);
}

absl::Status TrainAlone(PreparedJob job, const Path& out, const Checkpoints::Options& checkpoints,
                        const Hands& hands, Reporter& reporter) {
  ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server, GrpcServer::Listen({"127.0.0.1", 0}));
  ASSIGN_OR_RETURN(const std::unique_ptr<RunFolder> folder, RunFolder::Open(out));
  ASSIGN_OR_RETURN(OpenJob open, BeginJob(std::move(job), *folder, reporter));
  RETURN_IF_ERROR(folder->Announce(Address{"127.0.0.1", server->port()}.text()));
  return RunAlone(std::move(open), folder->store(), checkpoints, hands, std::move(server),
                  reporter);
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

absl::Status Join(const WorkerOptions& options, const Hands& hands, Reporter& reporter) {
  const bool joins_folder = NamesFolder(options.join);
  std::optional<std::string> address = options.join;
  if (joins_folder) {
    ASSIGN_OR_RETURN(address, AwaitAddress(options.join, options.patience, reporter));
  }
  if (!address) return absl::OkStatus();
  RETURN_IF_ERROR(CheckJoinable(*address, options.insecure));
  Process process(hands.threads, nullptr, reporter,
                  joins_folder ? FollowFolder(options, *address) : std::identity());
  return RunWith(hands, {.coordinator = options.join, .patience = options.patience}, process);
}

}  // namespace

absl::Status TrainInProcess(const JobFile& job, const Path& out,
                            const Checkpoints::Options& checkpoints, const Device& device,
                            Reporter& reporter) {
  ASSIGN_OR_RETURN(PreparedJob prepared, Prepare(job));
  const Hands hands = HandsAlone(device, prepared);
  return TrainAlone(std::move(prepared), out, checkpoints, hands, reporter);
}

absl::Status TrainInProcess(attached::Crew& crew, const Path& out,
                            const Checkpoints::Options& checkpoints, Reporter& reporter) {
  Worker::Attachment attachment = crew.Attach();
  ASSIGN_OR_RETURN(PreparedJob prepared, PrepareFromPlan(std::move(attachment.plan),
                                                         std::move(attachment.first_weights)));
  return TrainAlone(std::move(prepared), out, checkpoints, HandsOf(crew), reporter);
}

absl::Status ReplayInProcess(PreparedJob job, FoundCheckpoints checkpoints, RunStore& store,
                             const Device& device, Reporter& reporter) {
  const Hands hands = HandsAlone(device, job);
  return RunAlone({std::move(job), std::move(checkpoints)}, store,
                  {.every = absl::InfiniteDuration()}, hands, nullptr, reporter);
}

absl::Status RunFirstServer(const std::optional<JobFile>& job, const ServerOptions& options,
                            Reporter& reporter) {
  ASSIGN_OR_RETURN(Listener listener, Listen(options, reporter));
  if (job && RunFolder::HoldsFinished(options.out, job->job())) {
    reporter.Log(absl::StrCat(options.out.string(), " already holds this job's result"));
    ASSIGN_OR_RETURN(proto::JobStatus status, RunFolder::ReadOutcome(options.out));
    Process process({}, std::move(listener.server), reporter);
    process.AddCoordinator(std::make_unique<Epilogue>(std::move(status), options.linger));
    return process.Run();
  }
  std::optional<PreparedJob> prepared;
  if (job) {
    ASSIGN_OR_RETURN(prepared, Prepare(*job));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<RunFolder> folder, RunFolder::Open(options.out));
  RunStore& store = folder->store();
  const Coordinator::Options settings{
      {Entropy(), listener.shard.servers, options.min_workers, options.checkpoints},
      options.patience,
      options.linger};
  std::unique_ptr<Coordinator> coordinator;
  if (prepared) {
    ASSIGN_OR_RETURN(OpenJob open,
                     BeginJob(*std::exchange(prepared, std::nullopt), *folder, reporter));
    coordinator = std::make_unique<Coordinator>(std::move(open.job), std::move(open.checkpoints),
                                                settings, store);
  } else {
    reporter.Log("without a JOB file, this server waits for a worker's program to register one");
    const auto open = [&](proto::Plan plan,
                          std::vector<Payload> weights) -> absl::StatusOr<OpenJob> {
      ASSIGN_OR_RETURN(PreparedJob registered,
                       PrepareFromPlan(std::move(plan), std::move(weights)));
      return BeginJob(std::move(registered), *folder, reporter);
    };
    coordinator = std::make_unique<Coordinator>(open, settings, store);
  }
  RETURN_IF_ERROR(folder->Announce(listener.address.text()));
  if (options.address_pipe >= 0) {
    dprintf(options.address_pipe, "%s", listener.address.text().c_str());
  }
  Process process({.compute_threads = UsableCores()}, std::move(listener.server), reporter);
  process.AddCoordinator(std::move(coordinator));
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
  return Join(options, HandsOf(device), reporter);
}

absl::Status RunWorker(const WorkerOptions& options, attached::Crew& crew, Reporter& reporter) {
  return Join(options, HandsOf(crew), reporter);
}

bool NamesFolder(const std::string& text) {
  return IsFolder(text) || !absl::StrContains(text, ':') ||
         (absl::StrContains(text, '/') && !absl::StrContains(text, "://"));
}

}  // namespace tally
