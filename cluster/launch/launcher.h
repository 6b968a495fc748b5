#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cluster/host/reporter.h"
#include "common/base/files.h"

namespace tally {

struct LocalCluster {
  int servers = 1;
  Path out;
  std::vector<std::string> job_arguments;                  // For server 0: its own flags, and JOB.
  std::vector<std::vector<std::string>> worker_arguments;  // By worker.
  std::vector<std::string> common_arguments;               // For every daemon.
  std::string token_file;                                  // If empty, server 0 draws a token.
  // The workers have an attached program, which goes on after the job, and is waited for.
  bool has_program = false;
};

// Runs a job as daemons of this very program, on free loopback ports, and starts any that dies
// again. Server 0 prints to this process's output, and the others to files under OUT/logs. On an
// interrupt, server 0 takes a checkpoint while the others still run.
//
// Returns the exit code of server 0, which has said why; or an error if a daemon keeps dying.
absl::StatusOr<int> RunLocalCluster(const LocalCluster& cluster, Reporter& reporter);

}  // namespace tally
