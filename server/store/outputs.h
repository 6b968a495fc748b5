#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "job/prepared_job.h"
#include "server/results/run_history.h"
#include "server/store/run_store.h"

namespace tally {

// Writes the files of a job that is done. It is slow, and made to be moved into a disk task.
struct Outputs {
  const PreparedJob& job;
  RunHistory history;
  // By part: that of the model whose draft is in the part's folder. Empty if it has diverged.
  std::vector<std::string> digests;
  proto::JobStatus status;
  proto::Manifest checkpoint;  // The newest.
  // Like `digests`, of the averaged weights. Empty for a part without `ema`; none if all are.
  std::vector<std::string> ema_digests;

  // The job's own folder gets the winner's model and metrics.
  absl::Status Save(RunStore& store) const;
};

}  // namespace tally
