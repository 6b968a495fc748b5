#pragma once

#include <optional>
#include <string>

#include "job/prepared_job.h"
#include "proto/checkpoint.pb.h"

namespace tally {

// Why `job` cannot go on from a checkpoint, as what the checkpoint is of: "a run of a different job
// (seed: 1 -> 2)". Nothing if the job would have made that very checkpoint. So it may be longer
// than the one that did, and its data may have moved.
std::optional<std::string> WhyCannotResume(const proto::Manifest& checkpoint,
                                           const PreparedJob& job);

// Why an edited program would pass for the one whose probe a checkpoint has `stored`.
std::optional<std::string> WhyEditsMayNotShow(const proto::Probe& stored,
                                              const proto::Probe& probe);

}  // namespace tally
