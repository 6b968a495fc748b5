#pragma once

#include "job/checker.h"
#include "proto/job.pb.h"

namespace tally {

// Fills in the defaults of a job's optimizer, and checks it.
void ResolveOptimizer(proto::Optimizer& optimizer, const Checker& check);

}  // namespace tally
