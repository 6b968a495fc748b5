#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cluster/grpc/credentials.h"
#include "cluster/host/reporter.h"
#include "cluster/launch/process.h"

namespace tally {

// Whether text that may be either means a run's folder, and not HOST:PORT.
bool NamesFolder(const std::string& text);

// How a daemon reaches the server 0 that `target` names. If that is a folder, this waits for the
// server to start there, takes its token, and has `target` resolve to wherever it comes back.
// Nothing if the job there is done, and no server comes to take it further.
absl::StatusOr<std::optional<Process::Network>> FindFirstServer(const std::string& target,
                                                                Credentials credentials,
                                                                absl::Duration patience,
                                                                Reporter& reporter);

}  // namespace tally
