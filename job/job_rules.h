#pragma once

#include "absl/status/status.h"
#include "proto/job.pb.h"

namespace tally {

// Fills in the job's defaults and checks each value on its own. Errors blame a field.
// A sweep's variants are resolved one by one; see job/sweep.h.
// Whether layers fit each other, and the data, is for model/ and data/ to say.
absl::Status ResolveJob(proto::Job& job);

}  // namespace tally
