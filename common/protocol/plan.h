// What follows from a plan, for servers and workers alike.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/protocol/schedule.h"
#include "proto/plan.pb.h"

namespace tally {

absl::StatusOr<Schedule> MakeSchedule(const proto::Plan& plan);

// The job that each part trains: a sweep's variants, or else the one job.
std::vector<const proto::Job*> JobsOf(const proto::Plan& plan);

// The plan that trains one of a sweep's variants alone, but for its layout.
proto::Plan PlanAlone(const proto::Plan& sweep, int part);

// The job's optimizer, whose schedule says how long it is, so that it does not follow the step at
// which the job ends.
proto::Optimizer PinnedOptimizer(const proto::Job& job, const Schedule& schedule);

// One list of a ParamGroup, in a step.
inline double ValueAt(const google::protobuf::RepeatedField<double>& list, Step step) {
  return list.empty() ? 0
                      : list[static_cast<int>(std::min<int64_t>(step.value(), list.size() - 1))];
}

}  // namespace tally
