#include "tests/simulator/nodes/simulated_node.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/shard/shard.h"
#include "server/store/run_folder.h"

namespace tally::simulator {
namespace {

using State = ShardLease::State;

std::string ServerName(const std::string& node, int shard) {
  return absl::StrCat(node, " server ", shard);
}

}  // namespace

SimulatedNode::SimulatedNode(Site& site, std::string name, double clock_rate)
    : site_(site),
      world_(site.cluster.world()),
      dice_(site.cluster.dice()),
      name_(std::move(name)),
      clock_rate_(clock_rate),
      clock_offset_(dice_.UpTo(absl::Hours(48)) - absl::Hours(24)),
      keeper_process_(NewProcess(name_)),
      keeper_client_(ClientOf(keeper_process_)) {
  Cluster& cluster = site.cluster;
  cluster.on_new_process = [this](Process& process) { Equip(process); };
  worker_ = &cluster.StartWorker(1 + static_cast<int>(dice_.Below(2)));
  worker_->after_exit = [this] { WindDown(/*hand_over=*/!absl::IsCancelled(*worker_->outcome)); };

  const ShardLease self{.holder = name_,
                        .address = name_,
                        .servers = cluster.options().servers,
                        .duration = site.lease};
  Observer& observer = *this;
  auto keeper = std::make_unique<LeaseKeeper>(LeaseFiles(keeper_client_, Cluster::kOut),
                                              LeaseKeeper::Options{self}, observer);
  keeper_ = keeper.get();
  keeper_process_.Add(std::move(keeper));
  world_.Start(keeper_process_);
}

SimulatedNode::Process& SimulatedNode::NewProcess(std::string name) {
  Process& process = world_.NewProcess(std::move(name));
  Equip(process);
  return process;
}

void SimulatedNode::Equip(Process& process) {
  process.latency = absl::Milliseconds(dice_.Among({1, 1, 1, 20}));
  process.compute_time = site_.compute_time;
  process.disk_time = absl::Milliseconds(dice_.Among({1, 10, 50}));
  process.clock_rate = clock_rate_;
  process.clock_offset = clock_offset_;
  process.frozen_until = frozen_until_;
  processes_.push_back(&process);
}

StoreClient SimulatedNode::ClientOf(Process& process) {
  return {{world_, dice_, site_.store, site_.faults}, process, [this] { Freeze(site_.a_while()); }};
}

bool SimulatedNode::Owns(const Process& process) const {
  return std::ranges::count(processes_, &process) > 0;
}

void SimulatedNode::Kill(bool silently) {
  for (Process* process : processes_) world_.Kill(*process, silently);
}

void SimulatedNode::Freeze(absl::Duration time) {
  frozen_until_ = std::max(frozen_until_, world_.now() + time);
  for (Process* process : processes_) {
    if (!process->outcome) world_.Freeze(*process, time);
  }
}

void SimulatedNode::Partition(SimulatedNode& other, absl::Duration time) {
  for (Process* own : processes_) {
    for (Process* theirs : other.processes_) {
      if (!own->outcome && !theirs->outcome) world_.Partition(*own, *theirs, time);
    }
  }
}

void SimulatedNode::OnTaken(const ShardLease& lease, bool /*is_takeover*/) {
  if (is_winding_down_) return;
  world_.Log(name_, absl::StrCat("takes shard ", lease.shard, " under lease ", lease.number));
  Process& process = NewProcess(ServerName(name_, lease.shard));
  Server& server = servers_.emplace_back(lease, process, ClientOf(process));
  process.after_exit = [this, &server] { OnServed(server); };
  server.client.on_written = [this, &server](const Path& file) {
    if (server.lease.shard > 0 || server.lease.number >= site_.reading) return;
    site_.violation.Update(absl::InternalError(
        absl::StrCat(name_, " has written ", file.string(), " after its lease was taken")));
  };
  world_.After(dice_.UpTo(absl::Milliseconds(100)), [this, &server] { Open(server); });
}

void SimulatedNode::Open(Server& server) {
  Process& process = server.process;
  const ShardLease& lease = server.lease;
  Cluster& cluster = site_.cluster;
  world_.Block(process, absl::Nanoseconds(1));
  const LeaseFiles leases(server.client, Cluster::kOut);
  const Backoff backoff = [this, &process](const absl::Status& /*cause*/, absl::Duration /*paused*/,
                                           absl::Duration pause) {
    world_.Block(process, pause);
    return !process.outcome;
  };
  const auto watch = [this, &process](absl::Status status) {
    if (!absl::IsNotFound(status) || process.outcome) return status;
    world_.Log(process.name, "finds its lease gone as it writes");
    world_.Kill(process);
    world_.After(absl::ZeroDuration(), [this] { LeaveOnceIdle(); });
    return status;
  };
  if (lease.shard == 0 && site_.bug != Bug::kAbortsNoUploads)
    watch(Retry(backoff, [&] {
      return leases.AbortUploads(lease, RunFolder::IsOfARun);
    })).IgnoreError();
  if (process.outcome) return;
  if (lease.shard == 0) site_.reading = std::max(site_.reading, lease.number);

  StoreFileSystem::Options options{backoff};
  if (site_.bug != Bug::kChecksNoLease)
    options.check_lease = [=] { return watch(leases.Check(lease)); };
  RunStore& store = server.store.emplace(server.files.emplace(server.client, options),
                                         Cluster::kOut, [this] { return world_.now(); });
  if (lease.shard == 0 && cluster.Done()) {
    process.outcome = absl::OkStatus();
    return OnServed(server);
  }
  if (lease.shard == 0) {
    store.Remove(RunStore::kStatus);  // As RunFolder::Begin does.
    if (!process.outcome) cluster.AddCoordinator(process, store);
  }
  if (process.outcome) return;
  process.Add(std::make_unique<Shard>(
                  Shard::Options{
                      .index = lease.shard,
                      .servers = lease.servers,
                      .coordinator = lease.shard == 0 ? Peer::kThisProcess : Cluster::kFirstServer,
                      .address = process.name,
                      .spare_bytes = cluster.options().spare_bytes,
                      .lease = lease.number},
                  store.checkpoints()),
              Peer::Role::kShard);
  world_.Start(process);
  server.is_open = true;
  if (server.is_interrupted) world_.Interrupt(process);
}

void SimulatedNode::OnServed(Server& server) {
  const absl::Status& status = *server.process.outcome;
  const bool is_cancelled = absl::IsCancelled(status);
  if (is_cancelled && server.hands_over) {
    world_.Log(name_, "has handed a shard over");
    Release(server.lease, State::kReleased);
  } else if (!status.ok() && !is_cancelled) {
    site_.violation.Update(status);
  } else if (server.lease.shard == 0) {
    Release(server.lease, is_cancelled ? State::kStopped : State::kDone);
  }
  LeaveOnceIdle();
}

void SimulatedNode::Interrupt(Server& server, bool hand_over) {
  server.hands_over = server.hands_over || hand_over;
  if (!std::exchange(server.is_interrupted, true) && server.is_open && !server.process.outcome)
    world_.Interrupt(server.process);
}

void SimulatedNode::Release(const ShardLease& lease, State state) {
  world_.Post(keeper_process_, [this, lease, state] { keeper_->Release(lease, state); });
}

void SimulatedNode::OnLost(int shard) {
  world_.Log(name_, "has lost a lease");
  for (Server& server : servers_) {
    if (server.lease.shard == shard) world_.Kill(server.process);
  }
  LeaveOnceIdle();
}

void SimulatedNode::OnWanted(int shard) {
  world_.Log(name_, "is asked for a shard");
  for (Server& server : servers_) {
    if (server.lease.shard == shard) Interrupt(server, /*hand_over=*/true);
  }
}

void SimulatedNode::OnFirstServer(const ShardLease& lease) {
  first_server_ = ServerName(lease.address, 0);
  for (Server& server : servers_) {
    if (server.process.outcome && server.lease.shard > 0) Release(server.lease, State::kReleased);
  }
}

void SimulatedNode::OnEnded(const absl::Status& outcome) {
  world_.Log(name_, "reads of the end: " + outcome.ToString());
  for (Server& server : servers_) world_.Kill(server.process);
  WindDown(/*hand_over=*/false);
}

void SimulatedNode::WindDown(bool hand_over) {
  is_winding_down_ = true;
  world_.Post(keeper_process_, [this] { keeper_->TakeNoMore(); });
  for (Server& server : servers_) Interrupt(server, hand_over);
  LeaveOnceIdle();
}

void SimulatedNode::LeaveOnceIdle() {
  const auto has_ended = [](const Server& server) { return server.process.outcome.has_value(); };
  if (!is_winding_down_ || !std::ranges::all_of(servers_, has_ended)) return;
  world_.Kill(*worker_);
  world_.Post(keeper_process_, [this] { keeper_->Leave(); });
}

}  // namespace tally::simulator
