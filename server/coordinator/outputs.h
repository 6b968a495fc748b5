#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "server/coordinator/exports.h"
#include "server/results/run_history.h"
#include "server/store/run_store.h"

namespace tally {

// Writes the files of a job that is done. It is slow, and made to be moved into a disk task.
struct Outputs {
  const PreparedJob& job;
  RunHistory history;
  Exports::Model model;
  proto::JobStatus status;
  proto::Manifest checkpoint;  // The newest.

  // The job's own folder gets the winner's model and metrics. Returns the digests, by part; a
  // variant that has diverged has none.
  absl::StatusOr<std::vector<std::string>> Save(RunStore& store) const;
};

// The parts that have a weight which is NaN or infinite.
std::vector<int> NonfiniteParts(const Layout& layout, absl::Span<const Payload> chunks);

}  // namespace tally
