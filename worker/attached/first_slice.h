#pragma once

#include "absl/status/statusor.h"
#include "proto/plan.pb.h"
#include "worker/attached/audit.h"

namespace tally::attached {

// What a program makes of the job's first slice, on its first weights.
struct FirstSlice {
  KeptSlice::Result result;  // Without its gradient.
  bool repeats = false;
  proto::Probe probe;
};

// Has the lane compute it twice. Refuses a loop that changes a weight, or keeps state outside the
// model.
absl::StatusOr<FirstSlice> TryFirstSlice(Driver& driver, const Registered& registered,
                                         const KeptSlice& slice, const Audits& audits);

}  // namespace tally::attached
