#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/files.h"

namespace tally {

struct LocalCluster {
  int servers = 1;
  int workers = 1;
  Path out;
  std::vector<std::string> job_arguments;                  // For server 0: JOB and its --set flags.
  std::vector<std::vector<std::string>> worker_arguments;  // By worker.
};

// Runs a job as daemons of this very program, on free loopback ports. Server 0 prints to this
// process's output, and the others to files under OUT/logs. No child outlives this process, however
// it ends. Call it before any thread starts.
//
// Returns the exit code of server 0, which has said why; or an error if another daemon has failed.
absl::StatusOr<int> RunLocalCluster(const LocalCluster& cluster);

}  // namespace tally
