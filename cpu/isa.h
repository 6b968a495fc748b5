#pragma once

#include <string>

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace tally::cpu {

// oneDNN settles on an instruction set once for the whole process, when it is first used. So this
// comes before any other call to it.
absl::Status HoldToIsa(proto::Job::CpuIsa isa);

// "cpu, oneDNN 3.13.4, avx2".
std::string DescribeArithmetic();

}  // namespace tally::cpu
