#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/protocol/plan.h"
#include "proto/checkpoint.pb.h"

namespace tally {

// A checkpoint's plan, with the defaults of fields that are newer than it.
absl::StatusOr<proto::Plan> ResolveStoredPlan(proto::Plan plan);

// Why a job cannot go on from a checkpoint, as what the checkpoint is of: "a run of a different job
// (seed: 1 -> 2)". Nothing if the job would have made that very checkpoint. So it may be longer
// than the one that did, and its data may have moved.
std::optional<std::string> WhyCannotResume(const proto::Manifest& checkpoint, const Plan& plan);

// Gives the plan of a job that resumes what identifies the run's start, so that programs which
// register later are compared with the one that began it. Returns why an edited program would pass
// for that one, if it would.
std::optional<std::string> AdoptStart(const proto::Manifest& checkpoint, proto::Plan& plan);

}  // namespace tally
