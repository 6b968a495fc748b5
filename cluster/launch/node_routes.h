#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cluster/grpc/grpc_client.h"
#include "cluster/grpc/grpc_server.h"
#include "cluster/host/host.h"

namespace tally {

// Where a node's links go. Its servers come and go behind one port, and a link to one of them from
// within the node is a direct call, which copies nothing. Thread-safe.
class NodeRoutes {
 public:
  // `first_name` is the address by which machines dial whichever node holds shard 0.
  NodeRoutes(std::unique_ptr<GrpcServer> server, std::string own_address, std::string first_name);

  // See NodePart::Attach. A server that has ended refuses links by itself.
  void Attach(std::shared_ptr<Host> host, int shard, Runner* coordinator, Runner* runner);
  // Breaks the links to the holder before, whose host may have gone without a word.
  void SetFirstServer(std::string address);

  std::shared_ptr<Connection> Dial(Peer peer, Port port, GrpcDialer& dialer);

 private:
  struct Link {
    Port port;
    std::weak_ptr<Connection> connection;
  };

  const std::string own_address_;
  const std::string first_name_;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Host>> hosts_;
  Runner* coordinator_ = nullptr;
  std::map<int, Runner*> shards_;
  std::string first_address_;
  std::vector<Link> to_first_;
  const std::unique_ptr<GrpcServer> server_;  // It ends before the hosts.
};

}  // namespace tally
