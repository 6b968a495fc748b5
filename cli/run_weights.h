#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "cli/flags.h"
#include "common/base/files.h"
#include "common/base/ids.h"
#include "data/files/mapped_file.h"

// Gets the weights that `target`, `variant` and `ema` of the flags choose: from the job while it
// runs, from its model once it is done, and otherwise from its newest checkpoint. A running job
// does not hand out its averaged weights, so those come from a checkpoint too.
namespace tally {

struct WeightsOrigin {
  enum class Source : uint8_t { kModel, kRunningJob, kCheckpoint };

  Source source;
  Version version;
  std::string variant;  // Of a sweep.
  bool ema = false;

  // "the averaged weights after 18 steps".
  std::string Describe() const;
};

// Writes them as safetensors, and does not commit the file. If the newest checkpoint is lost, it
// warns and takes an older one.
absl::StatusOr<WeightsOrigin> CopyWeights(const Flags& flags, const PendingFile& file);

struct MappedWeights {
  WeightsOrigin origin;
  MappedFile file;  // As safetensors.
  Path folder;      // The run's, or once a sweep is done, the variant's.
};

// The target must be a folder. It fails if the newest checkpoint is lost.
absl::StatusOr<MappedWeights> MapWeights(const Flags& flags);

}  // namespace tally
