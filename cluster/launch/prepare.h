#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "job/prepared_job.h"
#include "proto/job.pb.h"

namespace tally {

// Checks a resolved job's model and data against each other, and the model against this host's
// memory, as that of one of so many servers.
absl::StatusOr<PreparedJob> PrepareJob(proto::Job job, int servers = 1);

// The same from a plan that an attached program has registered, with all chunks of its first
// weights if they are at hand.
absl::StatusOr<PreparedJob> PrepareFromPlan(proto::Plan plan,
                                            std::vector<Payload> first_weights = {});

// Lines on how its files were read, and then one like "55,050 parameters; 60,000 training and
// 10,000 evaluation examples; 938 steps".
std::vector<std::string> DescribeJob(const PreparedJob& job);

}  // namespace tally
