#pragma once

#include "common/base/ids.h"
#include "common/protocol/schedule.h"
#include "proto/job.pb.h"

namespace tally {

// The factor on every learning rate in a step. It is the same on any host. `rates` are those of
// a PinnedOptimizer.
double RateFactor(const proto::LrSchedule& rates, const Schedule& schedule, Step step);

}  // namespace tally
