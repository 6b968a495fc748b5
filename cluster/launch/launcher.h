#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/host/reporter.h"
#include "common/base/files.h"

namespace tally {

inline constexpr const char* kLauncherFlag = "--launched-by";

struct LocalCluster {
  int servers = 1;
  Path out;
  // This process's command line. Every daemon gets it as it is, after kLauncherFlag, and reads the
  // user's flags from there. Its own come before, and name only what sets it apart from the others.
  std::vector<std::string> command_line;
  std::vector<std::vector<std::string>> worker_arguments;  // By worker.
  // The workers have an attached program, which goes on after the job, and is waited for.
  bool has_program = false;
  bool has_token = false;  // The command line names one.
};

// Runs a job as daemons of this very program, on free loopback ports, and starts any that dies
// again. Server 0 prints to this process's output, and the others to files under OUT/logs, or
// if that is in a bucket, in the cache. On an interrupt, server 0 takes a checkpoint while the
// others still run.
//
// Returns the exit code of server 0, which has said why; or an error if a daemon keeps dying.
absl::StatusOr<int> RunLocalCluster(const LocalCluster& cluster, Reporter& reporter);

}  // namespace tally
