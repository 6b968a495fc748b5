#pragma once

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "data/source.h"
#include "proto/job.pb.h"

namespace tally {

// A job's tables, converted in the cache.
absl::StatusOr<Source> OpenTrainingTable(const Path& path, const proto::Job& job);
absl::StatusOr<Source> OpenEvaluationTable(const Path& path, const proto::Job& job,
                                           const proto::Preprocessing& preprocessing);

}  // namespace tally
