#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/host.h"
#include "common/files.h"

// The dialling side of the gRPC host, and the calls that users make.
namespace tally {

class GrpcDialer {
 public:
  static std::unique_ptr<GrpcDialer> Create();

  // Gives links a moment to end, and then cancels them. Their ports' runners must still exist.
  virtual ~GrpcDialer() = default;

  virtual std::shared_ptr<Connection> Dial(const Peer& peer, Port port) = 0;
};

absl::StatusOr<proto::JobStatus> FetchStatus(const std::string& address);

// Returns the last status.
absl::StatusOr<proto::JobStatus> RequestStop(const std::string& address);

// Writes a recent version of the model to `file`, without committing it, and returns the version.
absl::StatusOr<Version> FetchExport(const std::string& address, const std::string& variant,
                                    const PendingFile& file);

}  // namespace tally
