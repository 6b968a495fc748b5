#include "cluster/launch/node_routes.h"

#include <utility>

namespace tally {
namespace {

void Break(Port port, const std::shared_ptr<Connection>& connection) {
  if (!connection) return;
  port.Down("another node has taken its place");
  connection->Close();
}

}  // namespace

NodeRoutes::NodeRoutes(std::unique_ptr<GrpcServer> server, std::string own_address,
                       std::string first_name)
    : own_address_(std::move(own_address)),
      first_name_(std::move(first_name)),
      server_(std::move(server)) {
  server_->Serve({.shards = shards_});
}

void NodeRoutes::Attach(std::shared_ptr<Host> host, int shard, Runner* coordinator,
                        Runner* runner) {
  const std::scoped_lock lock(mutex_);
  hosts_.push_back(std::move(host));
  if (coordinator != nullptr) coordinator_ = coordinator;
  if (runner != nullptr) shards_[shard] = runner;
  server_->Serve({.clients = coordinator_, .coordinator = coordinator_, .shards = shards_});
}

void NodeRoutes::SetFirstServer(std::string address) {
  std::unique_lock lock(mutex_);
  first_address_ = std::move(address);
  const std::vector<Link> links = std::exchange(to_first_, {});
  lock.unlock();
  for (const Link& link : links) Break(link.port, link.connection.lock());
}

std::shared_ptr<Connection> NodeRoutes::Dial(Peer peer, Port port, GrpcDialer& dialer) {
  std::unique_lock lock(mutex_);
  const bool is_to_first = peer.address == first_name_;
  if (is_to_first) peer.address = first_address_;
  Runner* const own = peer.role == Peer::Role::kCoordinator ? coordinator_ : shards_[peer.shard];
  lock.unlock();

  const bool is_own = peer.address == own_address_;
  if (peer.address.empty() || (is_own && own == nullptr)) {
    port.Down(is_own ? "it is starting" : "no node holds it yet");
    return std::make_shared<NoConnection>();
  }
  std::shared_ptr<Connection> connection =
      is_own ? own->DialLocally(port) : dialer.Dial(peer, port);
  if (!is_to_first) return connection;

  lock.lock();
  const bool has_moved = peer.address != first_address_;
  std::erase_if(to_first_, [](const Link& link) { return link.connection.expired(); });
  to_first_.push_back({port, connection});
  lock.unlock();
  if (has_moved) Break(port, connection);
  return connection;
}

}  // namespace tally
