#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cluster/host/reporter.h"
#include "cluster/launch/device.h"
#include "common/base/files.h"
#include "common/base/ids.h"

namespace tally {

struct Verified {
  Version from;
  Version to;
  std::string digest;        // Of the weights at `to`, as a safetensors file.
  Version first_replayable;  // If not 0, the steps before it were of an earlier arithmetic.
};

// Says that the steps before this version cannot be replayed.
std::string EarlierSteps(Version first_replayable);

// Replays, in this process, the steps between a folder's two newest checkpoints, and fails unless
// that gives the newer one. It changes nothing in the folder. `assignments` say where the data is
// now.
absl::StatusOr<Verified> VerifyRun(const Path& folder, absl::Span<const std::string> assignments,
                                   const Device& device, Reporter& reporter);

}  // namespace tally
