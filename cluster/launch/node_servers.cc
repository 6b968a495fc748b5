#include "cluster/launch/node_servers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cluster/launch/interrupts.h"
#include "cluster/launch/servers.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "job/yaml_proto.h"

namespace tally {
namespace {

using State = ShardLease::State;

Address AdvertisedAddress(const NodeOptions& options) {
  Address address =
      options.advertise.value_or(options.server.listen.value_or(Address{"127.0.0.1"}));
  if (address.host == "0.0.0.0" || address.host == "::") address.host = OwnHost();
  return address;
}

// The coordinator compares programs itself.
std::string HashOf(const std::optional<PreparedJob>& job) {
  return job ? Sha256(PrintYaml(job->plan.job()) + RunStore::OriginOf(job->plan.message)) : "";
}

}  // namespace

absl::StatusOr<std::unique_ptr<NodeServers>> NodeServers::Start(const std::optional<JobFile>& job,
                                                                NodeOptions given,
                                                                Reporter& reporter) {
  std::unique_ptr<NodeServers> node(new NodeServers(job, std::move(given), reporter));
  const NodeOptions& options = node->options_;
  ServerOptions& server = node->options_.server;
  Address address = AdvertisedAddress(options);
  Address local = ListenAddress(address, server.listen);
  RETURN_IF_ERROR(server.credentials.CheckExposure(address));
  RETURN_IF_ERROR(server.credentials.CheckExposure(local));
  // Now, so that it can take over at once, and takes no shard if it lacks the data.
  if (job) {
    ASSIGN_OR_RETURN(node->prepared_, Prepare(*job, server.parent, options.servers));
  }

  ASSIGN_OR_RETURN(node->run_,
                   LeasedRun::Open({server.out, options.servers, HashOf(node->prepared_),
                                    options.lease, server.patience},
                                   reporter));
  // On a free port, it is found through the store, and so a token costs its peers nothing.
  if (local.port == 0) RETURN_IF_ERROR(server.credentials.DrawTokenFor(server.out));
  ASSIGN_OR_RETURN(std::unique_ptr<GrpcServer> listener,
                   GrpcServer::Listen(local, server.credentials));
  local.port = listener->port();
  if (address.port == 0) address.port = local.port;
  reporter.Log(absl::StrCat("this node listens on ", local.text(),
                            local.text() == address.text() ? "" : ", as " + address.text()));
  WarnIfOpen(local, server.credentials, reporter);
  node->routes_.emplace(std::move(listener), address.text(), server.out.string());
  CatchInterrupts();
  node->run_->Start(address.text(), *node);
  return node;
}

NodeServers::~NodeServers() {
  if (run_ && routes_) Finish(absl::OkStatus()).IgnoreError();
}

WorkerOptions NodeServers::worker_options() {
  const ServerOptions& server = options_.server;
  return {server.out, server.credentials, server.patience, &worker_};
}

absl::Status NodeServers::Finish(const absl::Status& worker) {
  const bool is_stopped = absl::IsCancelled(worker) && !CaughtInterrupt();
  while (!WindDown(/*hand_over=*/!is_stopped)) absl::SleepFor(absl::Milliseconds(10));
  run_->Leave();
  for (Part* part : Servers()) part->thread = {};
  const std::scoped_lock lock(mutex_);
  return failure_.ok() ? worker : failure_;
}

bool NodeServers::WindDown(bool hand_over) {
  std::unique_lock lock(mutex_);
  const bool is_first = !std::exchange(is_winding_down_, true);
  lock.unlock();
  if (is_first) run_->TakeNoMore();
  bool have_ended = true;
  for (Part* part : Servers()) {
    if (hand_over) part->hands_over = true;
    part->interrupted = true;
    have_ended = have_ended && part->has_ended;
  }
  return have_ended;
}

std::vector<NodeServers::Part*> NodeServers::Servers() {
  const std::scoped_lock lock(mutex_);
  std::vector<Part*> parts;
  for (Part& part : servers_) parts.push_back(&part);
  return parts;
}

void NodeServers::OnTaken(const ShardLease& lease, bool is_takeover) {
  const std::scoped_lock lock(mutex_);
  if (is_winding_down_) return;
  reporter_.Log(absl::StrCat("this node takes shard ", lease.shard, " of ", options_.servers,
                             lease.shard == 0 ? " and the coordinator" : "", ", under lease ",
                             lease.number));
  Part& part = servers_.emplace_back(*this, lease);
  part.thread = std::jthread([this, &part, is_takeover] {
    OnServed(part, Serve(part, is_takeover));
    part.has_ended = true;
  });
}

absl::Status NodeServers::Serve(Part& part, bool is_takeover) {
  const ShardLease& lease = *part.lease;
  ASSIGN_OR_RETURN(
      const std::unique_ptr<FileSystem> files,
      run_->Files(lease, [&] { Lose(part); }, [&] { return part.Ending().has_value(); }));
  ServerOptions options = options_.server;
  options.shard = lease.shard;
  // The job does not wait for the place of a lost node to be filled.
  if (is_takeover) options.min_workers = 1;
  Shard::Options shard = ShardOptions(options, options_.servers, lease.address, options.out);
  shard.lease = lease.number;
  Process::Network network{.credentials = options.credentials, .node = &part};
  if (lease.shard > 0) return ServeShard(shard, *files, options.out, std::move(network), reporter_);

  if (job_) {
    ASSIGN_OR_RETURN(const bool is_done,
                     HoldsResult(options.out, *job_, options.parent, options_.servers, reporter_));
    if (is_done) {
      reporter_.Log(absl::StrCat(options.out.string(), " already holds this job's result"));
      return absl::OkStatus();
    }
  }
  ASSIGN_OR_RETURN(StageFolders folders, StageFolders::Open(options.out, files.get()));
  return Coordinate(prepared_, options, shard, folders, std::move(network), run_.get(), reporter_);
}

void NodeServers::OnServed(Part& part, const absl::Status& status) {
  const int shard = part.lease->shard;
  if (part.Ending()) return;
  const bool is_cancelled = absl::IsCancelled(status);
  if (is_cancelled && part.hands_over) {
    reporter_.Log(absl::StrCat("this node has handed shard ", shard, " over"));
    return run_->Release(*part.lease, State::kReleased);
  }
  if (status.ok() || is_cancelled) {
    // Any other shard stays held, or a node that has yet to hear of the end would take it.
    if (shard == 0) run_->Release(*part.lease, is_cancelled ? State::kStopped : State::kDone);
    return;
  }
  // A coordinator that wakes late finds the run changed.
  if (run_->HasLost(*part.lease)) return Lose(part);
  worker_.End(status);
  const std::scoped_lock lock(mutex_);
  failure_.Update(status);
}

void NodeServers::Lose(Part& part) {
  if (part.has_ended || part.Ending()) return;
  part.End(absl::AbortedError("the lease is lost"));
  reporter_.Log(absl::StrCat("another node has taken shard ", part.lease->shard, " from this one"));
}

void NodeServers::OnLost(int shard) {
  for (Part* part : Servers()) {
    if (part->lease->shard == shard) Lose(*part);
  }
}

void NodeServers::OnWanted(int shard) {
  for (Part* part : Servers()) {
    if (part->lease->shard == shard) part->interrupted = part->hands_over = true;
  }
}

void NodeServers::OnFirstServer(const ShardLease& lease) {
  routes_->SetFirstServer(lease.address);
  // A coordinator that was lost as it announced the end has a successor, which needs all shards.
  for (Part* part : Servers()) {
    if (part->has_ended && part->lease->shard > 0) run_->Release(*part->lease, State::kReleased);
  }
}

void NodeServers::OnEnded(const absl::Status& outcome) {
  for (Part* part : Servers()) part->End(outcome);
  worker_.End(outcome);
}

std::shared_ptr<Connection> NodeServers::Part::Dial(const Peer& peer, Port port,
                                                    GrpcDialer& dialer) {
  return node_.routes_->Dial(peer, port, dialer);
}

void NodeServers::Part::Attach(std::shared_ptr<Host> host, Runner* coordinator, Runner* shard) {
  std::unique_lock lock(mutex_);
  for (Runner* runner : {coordinator, shard}) {
    if (runner != nullptr) runners_.push_back(runner);
  }
  const std::optional<absl::Status> ending = ending_;
  lock.unlock();
  if (ending) {
    End(*ending);
    coordinator = shard = nullptr;  // They would displace those of a later lease.
  }
  node_.routes_->Attach(std::move(host), lease ? lease->shard : 0, coordinator, shard);
}

// The worker stays until the servers have their checkpoint, which may need a step to be finished.
bool NodeServers::Part::IsInterrupted() {
  return lease ? interrupted.load() : CaughtInterrupt() && node_.WindDown(/*hand_over=*/true);
}

std::optional<absl::Status> NodeServers::Part::Ending() {
  const std::scoped_lock lock(mutex_);
  return ending_;
}

void NodeServers::Part::End(const absl::Status& status) {
  std::unique_lock lock(mutex_);
  if (!ending_) ending_ = status;
  const std::vector<Runner*> runners = runners_;
  lock.unlock();
  for (Runner* runner : runners) runner->Disconnect();
}

}  // namespace tally
