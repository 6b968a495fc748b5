#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "server/prepared_job.h"

namespace tally {

// Checks a resolved job's model and data against each other, and makes its first weights.
absl::StatusOr<PreparedJob> PrepareJob(const proto::Job& job);

// "55,050 parameters; 60,000 training and 10,000 evaluation examples; 938 steps".
std::string DescribeJob(const PreparedJob& job);

}  // namespace tally
