#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/launch/daemons.h"
#include "cluster/launch/leased_run.h"
#include "cluster/launch/node_routes.h"

namespace tally {

struct NodeOptions {
  ServerOptions server;  // Without `shard` and `cluster`.
  int servers = 1;
  std::optional<Address> advertise;
  absl::Duration lease;
};

// All of a node but its worker: it runs a server for each shard whose lease it holds.
class NodeServers final : private LeaseKeeper::Observer {
 public:
  // Without a job, it takes that of an attached program. Keeps references to `job` and `reporter`.
  static absl::StatusOr<std::unique_ptr<NodeServers>> Start(const std::optional<JobFile>& job,
                                                            NodeOptions given, Reporter& reporter);
  ~NodeServers() override;

  // For the worker that is to run within it.
  WorkerOptions worker_options();
  // Once that has ended as `worker` says: hands over what the node holds, and gives its outcome.
  absl::Status Finish(const absl::Status& worker);

 private:
  // The worker, or one server.
  class Part final : public NodePart {
   public:
    Part(NodeServers& node, std::optional<ShardLease> lease)
        : lease(std::move(lease)), node_(node) {}

    std::shared_ptr<Connection> Dial(const Peer& peer, Port port, GrpcDialer& dialer) override;
    void Attach(std::shared_ptr<Host> host, Runner* coordinator, Runner* shard) override;
    bool IsInterrupted() override;
    std::optional<absl::Status> Ending() override;
    // On return, a server's peers have heard the last of it.
    void End(const absl::Status& status);

    const std::optional<ShardLease> lease;  // Of a server.
    std::atomic<bool> interrupted = false;
    std::atomic<bool> hands_over = false;  // The job goes on without it.
    std::atomic<bool> has_ended = false;
    std::jthread thread;

   private:
    NodeServers& node_;
    std::mutex mutex_;
    std::optional<absl::Status> ending_;
    std::vector<Runner*> runners_;
  };

  NodeServers(const std::optional<JobFile>& job, NodeOptions options, Reporter& reporter)
      : job_(job), options_(std::move(options)), reporter_(reporter) {}

  void OnTaken(const ShardLease& lease, bool is_takeover) override;
  void OnLost(int shard) override;
  void OnWanted(int shard) override;
  void OnFirstServer(const ShardLease& lease) override;
  void OnEnded(const absl::Status& outcome) override;

  absl::Status Serve(Part& part, bool is_takeover);
  void OnServed(Part& part, const absl::Status& status);
  void Lose(Part& part);
  std::vector<Part*> Servers();
  // Interrupts every server, and returns whether all have ended.
  bool WindDown(bool hand_over);

  const std::optional<JobFile>& job_;
  NodeOptions options_;
  Reporter& reporter_;
  std::optional<PreparedJob> prepared_;
  std::optional<NodeRoutes> routes_;
  std::unique_ptr<LeasedRun> run_;
  Part worker_{*this, std::nullopt};

  std::mutex mutex_;
  std::list<Part> servers_;  // All that it has run.
  bool is_winding_down_ = false;
  absl::Status failure_;
};

}  // namespace tally
