#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "common/protocol/intervals.h"
#include "common/protocol/schedule.h"
#include "proto/plan.pb.h"

namespace tally {

// An attached program's lane computes its first slice again in this step of those that it sees,
// counted from 1. A loop that resets something every N steps does not do so in this one, whatever
// N.
inline constexpr int64_t kFirstAuditStep = 2;

// A job as servers and workers run it. Whether it is a job file, a sweep or an attached program is
// settled here, once, and they read only what follows from that.
struct Plan {
  // One of the job's models. Only a sweep has several.
  struct Part {
    std::string name;  // Of a variant. Otherwise empty.
    proto::Job job;    // That would train it alone.
    // Whether its engines count right predictions, which gives an evaluation its accuracy.
    bool counts_correct;
    // Whether a slice whose loss is not finite is only marked so, and does not end the job.
    bool marks_nonfinite;
  };

  // Checks what it reads, since the message may come from a peer or a file.
  static absl::StatusOr<Plan> Resolve(proto::Plan message);

  // What all parts share: the data, the batch and the length.
  const proto::Job& job() const { return message.job(); }
  int num_parts() const { return static_cast<int>(parts.size()); }

  proto::Plan message;  // As it is sent and stored.
  Layout layout;
  Schedule schedule;
  Intervals intervals;
  std::vector<Part> parts;

  // Each part has a name, a rank and a folder of its own.
  bool has_variants = false;
  // A part may stop, or diverge, while the others train on.
  bool parts_end_alone = false;
  // Every worker registers the plan, and gets the trained model back. So one must be there at the
  // end.
  bool workers_bring_model = false;
  // tally's back ends compute the slices. They repeat their results.
  bool uses_own_back_end = false;
  // Steps with work that a job pays for once, however long it runs. They are left out of its rate.
  std::vector<Step> untimed_steps;
};

// These are for a plan that is still being made, or that a checkpoint has stored.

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
