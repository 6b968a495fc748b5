#pragma once

#include <map>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "cluster/grpc/credentials.h"
#include "cluster/host/address.h"
#include "cluster/host/host.h"

namespace tally {

// The listening side of the gRPC host: the services of proto/service.proto, health and reflection.
// Each call becomes a link to a machine.
class GrpcServer {
 public:
  // Null for what this server does not offer.
  struct Routes {
    Runner* clients = nullptr;      // The coordinator, for Status, Export and Stop.
    Runner* coordinator = nullptr;  // The same, for workers and shards.
    Runner* shard = nullptr;
    // A node has this in place of `shard`. What it lacks, it may offer later.
    std::optional<std::map<int, Runner*>> shards;
  };

  // Port 0 takes any free port. Calls are refused as unavailable until Serve.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Listen(const Address& address,
                                                            const Credentials& credentials);

  // Gives calls a moment to end, and then cancels them. The runners must still exist.
  virtual ~GrpcServer() = default;

  virtual int port() const = 0;
  // It may be called again.
  virtual void Serve(Routes routes) = 0;
};

// gRPC's health service and no other, in plain text, for probes that cannot show credentials.
class HealthPort {
 public:
  static absl::StatusOr<std::unique_ptr<HealthPort>> Listen(const Address& address);
  virtual ~HealthPort() = default;
};

}  // namespace tally
