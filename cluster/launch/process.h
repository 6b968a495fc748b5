#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "cluster/grpc/grpc_client.h"
#include "cluster/grpc/grpc_server.h"
#include "cluster/host/host.h"
#include "cluster/host/reporter.h"

namespace tally {

// What a node does for each Process within it: for its worker, and for each of its servers.
class NodePart {
 public:
  virtual ~NodePart() = default;
  virtual std::shared_ptr<Connection> Dial(const Peer& peer, Port port, GrpcDialer& dialer) = 0;
  // Just before the machines start. The runners may be null. The node keeps the host, since its
  // other parts will have ports that lead there.
  virtual void Attach(std::shared_ptr<Host> host, Runner* coordinator, Runner* shard) = 0;
  // These two are polled. The first stands in for signals, and the second ends the Process at once.
  virtual bool IsInterrupted() = 0;
  virtual std::optional<absl::Status> Ending() = 0;
};

// One process's machines, their host, and its ends of the network.
class Process {
 public:
  // Gives the address to dial now, for that of a peer.
  using Resolver = std::function<std::string(const std::string&)>;

  struct Network {
    std::unique_ptr<GrpcServer> server;  // May be null.
    Credentials credentials;             // For dialling.
    Resolver resolve = std::identity();
    NodePart* node = nullptr;  // In place of `server` and `resolve`.
  };

  // Fills in the `dial` and `log` of `options`.
  Process(Host::Options options, Network network, Reporter& reporter);
  // Links close first, so that the network's ends have nothing to wait for.
  ~Process() { node_ != nullptr ? host_->Retire() : host_->Stop(); }

  // Its end is the end of the process.
  void AddCoordinator(std::unique_ptr<Machine> machine);
  // Beside a coordinator, a shard ends when it is told to, and the coordinator has more to do.
  void AddShard(std::unique_ptr<Machine> machine);
  // Beside a coordinator, it is the only worker, and nothing can go on if it fails.
  void AddWorker(std::unique_ptr<Machine> machine);

  // An interrupt goes to the first of these three that there is.
  absl::Status Run();

 private:
  Host::Options Connect(Host::Options options);
  void Finish(const absl::Status& status);

  Reporter& reporter_;
  const Resolver resolve_;
  NodePart* const node_;
  std::once_flag finish_once_;
  absl::Notification finished_;
  absl::Status outcome_;

  const std::shared_ptr<Host> host_;
  Runner* coordinator_ = nullptr;
  Runner* shard_ = nullptr;
  Runner* worker_ = nullptr;
  std::unique_ptr<GrpcServer> server_;
  std::unique_ptr<GrpcDialer> dialer_;
};

}  // namespace tally
