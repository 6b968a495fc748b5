#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/storage/store_file_system.h"
#include "server/leases/lease_keeper.h"
#include "tests/simulator/cluster.h"
#include "tests/simulator/nodes/store_client.h"

namespace tally::simulator {

// A part of the fencing to leave out, to show that the schedules would notice.
enum class Bug : uint8_t { kNone, kChecksNoLease, kAbortsNoUploads };

// What `tally node` puts together, in a simulated world: the keeper of its leases, its worker, and
// a server for each lease. Each is a process there, and they meet their faults together.
class SimulatedNode final : private LeaseKeeper::Observer {
 public:
  using Process = World::Process;

  // What all nodes of a run share.
  struct Site {
    Cluster& cluster;
    ObjectStore& store;
    StoreFaults faults;
    absl::Duration lease;
    absl::Duration compute_time;
    Bug bug = Bug::kNone;
    std::function<absl::Duration()> a_while;

    // The highest lease of shard 0 whose holder has begun to read the run.
    int64_t reading = 0;
    absl::Status violation;
  };

  // Starts it. Keeps a reference to `site`.
  SimulatedNode(Site& site, std::string name, double clock_rate);

  bool running() const { return !keeper_process_.outcome; }
  bool Owns(const Process& process) const;
  // As far as it has heard.
  const std::string& first_server() const { return first_server_; }

  void Kill(bool silently);
  void Freeze(absl::Duration time);
  void Partition(SimulatedNode& other, absl::Duration time);
  // Hands its shards over, and exits.
  void Interrupt() { WindDown(/*hand_over=*/true); }

 private:
  struct Server {
    ShardLease lease;
    Process& process;
    StoreClient client;
    std::optional<StoreFileSystem> files;
    std::optional<RunStore> store;
    bool is_open = false;
    bool hands_over = false;
    bool is_interrupted = false;
  };

  void OnTaken(const ShardLease& lease, bool is_takeover) override;
  void OnLost(int shard) override;
  void OnWanted(int shard) override;
  void OnFirstServer(const ShardLease& lease) override;
  void OnEnded(const absl::Status& outcome) override;

  Process& NewProcess(std::string name);
  void Equip(Process& process);
  StoreClient ClientOf(Process& process);
  void Open(Server& server);
  void OnServed(Server& server);
  void Interrupt(Server& server, bool hand_over);
  void Release(const ShardLease& lease, ShardLease::State state);
  void WindDown(bool hand_over);
  void LeaveOnceIdle();

  Site& site_;
  World& world_;
  Dice& dice_;
  const std::string name_;
  const double clock_rate_;
  const absl::Duration clock_offset_;
  absl::Time frozen_until_ = absl::InfinitePast();

  std::vector<Process*> processes_;
  Process& keeper_process_;
  StoreClient keeper_client_;
  LeaseKeeper* keeper_ = nullptr;
  Process* worker_ = nullptr;
  std::deque<Server> servers_;
  std::string first_server_;
  bool is_winding_down_ = false;
};

}  // namespace tally::simulator
