#pragma once

#include "job/checker.h"
#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tally {

// Fills in the defaults of a job's optimizer, and checks it.
void ResolveOptimizer(proto::Optimizer& optimizer, const Checker& check);
// The same for one that a group has of its own.
void ResolveGroupOptimizer(proto::Optimizer& optimizer, const Checker& check);

// Sets `whole`, given the optimizer of the tensor's group. Fails if that cannot train the tensor.
absl::Status MarkIfWhole(const proto::Optimizer& optimizer, proto::Tensor& tensor);

}  // namespace tally
