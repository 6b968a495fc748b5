#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/grpc/credentials.h"
#include "cluster/host/host.h"
#include "common/base/files.h"

// The dialling side of the gRPC host, and the calls that users make.
namespace tally {

class GrpcDialer {
 public:
  static std::unique_ptr<GrpcDialer> Create(Credentials credentials);

  // Gives links a moment to end, and then cancels them. Their ports' runners must still exist.
  virtual ~GrpcDialer() = default;

  virtual std::shared_ptr<Connection> Dial(const Peer& peer, Port port) = 0;
};

// A job's server 0, as a user calls it.
struct Remote {
  std::string address;
  Credentials credentials;

  absl::StatusOr<proto::JobStatus> Status(bool with_curves) const;
  // Returns the last status, or Aborted if the job refuses to stop.
  absl::StatusOr<proto::JobStatus> Stop(bool force) const;
  // Writes a recent version of the model to `file`, without committing it, and returns the version.
  absl::StatusOr<Version> Export(const std::string& variant, const PendingFile& file) const;
};

}  // namespace tally
