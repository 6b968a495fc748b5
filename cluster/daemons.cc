#include "cluster/daemons.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <limits>
#include <memory>
#include <mutex>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "cluster/grpc_client.h"
#include "cluster/grpc_server.h"
#include "cluster/host.h"
#include "cluster/prepare.h"
#include "common/errors.h"
#include "common/host_limits.h"
#include "server/coordinator.h"
#include "server/epilogue.h"
#include "server/run_folder.h"
#include "server/shard.h"
#include "worker/worker.h"

namespace tally {
namespace {

// The address at which machines dial others of the same process.
constexpr std::string_view kThisProcess = "this process";

constexpr absl::Duration kProgressEvery = absl::Milliseconds(200);
constexpr std::chrono::microseconds kSpin{300};

class StatusWatcher final : public Connection {
 public:
  explicit StatusWatcher(Reporter& reporter) : reporter_(reporter) {}
  void Send(Message message) override { reporter_.Progress(message.header.status()); }
  void Close() override {}

 private:
  Reporter& reporter_;
};

// One process's machines, their host, and its ends of the network.
class Process {
 public:
  Process(Host::Options options, std::unique_ptr<GrpcServer> server, Reporter& reporter)
      : reporter_(reporter), host_(Connect(std::move(options))), server_(std::move(server)) {}

  // Links close first, so that the network's ends have nothing to wait for.
  ~Process() { host_.Stop(); }

  // Its end is the end of the process.
  void AddCoordinator(std::unique_ptr<Machine> machine) {
    coordinator_ =
        &host_.Add(std::move(machine), [this](const absl::Status& status) { Finish(status); });
  }
  // Beside a coordinator, a shard ends when it is told to, and the coordinator has more to do.
  void AddShard(std::unique_ptr<Machine> machine) {
    shard_ = &host_.Add(std::move(machine), [this](const absl::Status& status) {
      if (coordinator_ == nullptr) Finish(status);
    });
  }
  // Beside a coordinator, it is the only worker, and nothing can go on if it fails.
  void AddWorker(std::unique_ptr<Machine> machine) {
    worker_ = &host_.Add(std::move(machine), [this](const absl::Status& status) {
      if (coordinator_ == nullptr || !status.ok()) Finish(status);
    });
  }

  absl::Status Run() {
    const bool is_closed = worker_ != nullptr;
    if (server_) {
      server_->Serve(
          {coordinator_, is_closed ? nullptr : coordinator_, is_closed ? nullptr : shard_});
    }
    for (Runner* runner : {coordinator_, shard_, worker_}) {
      if (runner != nullptr) runner->Start();
    }
    while (coordinator_ != nullptr && !finished_.WaitForNotificationWithTimeout(kProgressEvery)) {
      Message request;
      request.header.mutable_status_request();
      coordinator_->Accept(std::make_shared<StatusWatcher>(reporter_)).Deliver(std::move(request));
    }
    finished_.WaitForNotification();
    return outcome_;
  }

 private:
  Host::Options Connect(Host::Options options) {
    options.log = [this](const std::string& line) { reporter_.Log(line); };
    options.dial = [this](const Peer& peer, Port port) {
      if (peer.address != kThisProcess) return dialer_->Dial(peer, port);
      return (peer.role == Peer::Role::kCoordinator ? coordinator_ : shard_)->DialLocally(port);
    };
    return options;
  }

  void Finish(const absl::Status& status) {
    std::call_once(finish_once_, [&] {
      outcome_ = status;
      finished_.Notify();
    });
  }

  Reporter& reporter_;
  std::once_flag finish_once_;
  absl::Notification finished_;
  absl::Status outcome_;

  Host host_;
  Runner* coordinator_ = nullptr;
  Runner* shard_ = nullptr;
  Runner* worker_ = nullptr;
  std::unique_ptr<GrpcServer> server_;
  std::unique_ptr<GrpcDialer> dialer_ = GrpcDialer::Create();
};

uint64_t NewGeneration() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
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

// A job that has passed every check, and its folder.
struct Run {
  PreparedJob job;
  std::unique_ptr<RunFolder> folder;
};

absl::StatusOr<Run> BeginRun(const JobFile& file, const Path& out, const Address& address,
                             Reporter& reporter) {
  absl::StatusOr<PreparedJob> job = PrepareJob(file.job());
  if (!job.ok()) return file.Locate(job.status());
  ASSIGN_OR_RETURN(std::unique_ptr<RunFolder> folder, RunFolder::Open(out, file.job()));
  if (folder->was_used()) {
    reporter.Log(absl::StrCat(out.string(), " holds an earlier run; training from the start"));
  }
  RETURN_IF_ERROR(folder->Begin(address.text()));
  reporter.Log(DescribeJob(*job));
  return Run{*std::move(job), std::move(folder)};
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
                   .coordinator = is_first ? std::string(kThisProcess) : options.cluster[0].text(),
                   .address = address.text(),
                   .patience = is_first ? absl::InfiniteDuration() : options.patience,
                   .spare_bytes = options.spare_bytes},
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

}  // namespace

absl::Status TrainInProcess(const JobFile& job, const Path& out, const Device& device,
                            Reporter& reporter) {
  ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> server, GrpcServer::Listen({"127.0.0.1", 0}));
  const Address address{"127.0.0.1", server->port()};
  ASSIGN_OR_RETURN(Run run, BeginRun(job, out, address, reporter));

  const Capacity capacity{UsableCores(), device.lanes};
  Host::Options threads = ThreadsFor(device);
  if (job.job().batch().threads_per_slice() == 1 && threads.compute_threads <= capacity.cores) {
    threads.spin = kSpin;
  }

  Process process(threads, std::move(server), reporter);
  process.AddCoordinator(std::make_unique<Coordinator>(
      std::move(run.job), Coordinator::Options{.generation = NewGeneration()}, *run.folder));
  // A push within the process copies nothing, so there is always room for it.
  process.AddShard(
      std::make_unique<Shard>(Shard::Options{.coordinator = std::string(kThisProcess),
                                             .address = address.text(),
                                             .spare_bytes = std::numeric_limits<int64_t>::max()}));
  process.AddWorker(
      std::make_unique<Worker>(Worker::Options{.coordinator = std::string(kThisProcess),
                                               .name = WorkerName(),
                                               .capacity = capacity,
                                               .shard_is_local = true},
                               *device.backend));
  return process.Run();
}

absl::Status RunFirstServer(const JobFile& job, const Path& out, const ServerOptions& options,
                            Reporter& reporter) {
  ASSIGN_OR_RETURN(Listener listener, Listen(options, reporter));
  if (RunFolder::HoldsFinished(out, job.job())) {
    reporter.Log(absl::StrCat(out.string(), " already holds this job's result"));
    ASSIGN_OR_RETURN(proto::JobStatus status, RunFolder::ReadOutcome(out));
    Process process({}, std::move(listener.server), reporter);
    process.AddCoordinator(std::make_unique<Epilogue>(std::move(status), options.linger));
    return process.Run();
  }
  ASSIGN_OR_RETURN(Run run, BeginRun(job, out, listener.address, reporter));
  if (options.address_pipe >= 0) {
    dprintf(options.address_pipe, "%s", listener.address.text().c_str());
  }
  Process process({.compute_threads = UsableCores()}, std::move(listener.server), reporter);
  process.AddCoordinator(
      std::make_unique<Coordinator>(std::move(run.job),
                                    Coordinator::Options{.generation = NewGeneration(),
                                                         .servers = listener.shard.servers,
                                                         .min_workers = options.min_workers,
                                                         .patience = options.patience,
                                                         .linger = options.linger},
                                    *run.folder));
  process.AddShard(std::make_unique<Shard>(listener.shard));
  return process.Run();
}

absl::Status RunOtherServer(const ServerOptions& options, Reporter& reporter) {
  ASSIGN_OR_RETURN(Listener listener, Listen(options, reporter));
  Process process({.compute_threads = UsableCores()}, std::move(listener.server), reporter);
  process.AddShard(std::make_unique<Shard>(listener.shard));
  return process.Run();
}

absl::Status RunWorker(const WorkerOptions& options, const Device& device, Reporter& reporter) {
  std::optional<std::string> join = options.join;
  if (NamesFolder(options.join)) {
    ASSIGN_OR_RETURN(join, AwaitAddress(options.join, options.patience, reporter));
  }
  if (!join) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Address address, Address::Parse(*join));
  RETURN_IF_ERROR(CheckExposure(address, options.insecure));

  const Capacity capacity{UsableCores(), device.lanes};
  Process process(ThreadsFor(device), nullptr, reporter);
  process.AddWorker(std::make_unique<Worker>(Worker::Options{.coordinator = address.text(),
                                                             .name = WorkerName(),
                                                             .capacity = capacity,
                                                             .patience = options.patience},
                                             *device.backend));
  return process.Run();
}

bool NamesFolder(const std::string& text) {
  return IsFolder(text) || !absl::StrContains(text, ':') ||
         (absl::StrContains(text, '/') && !absl::StrContains(text, "://"));
}

}  // namespace tally
