#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "data/source.h"
#include "proto/job.pb.h"

namespace tally {

// The fields of the job to blame if a split's inputs or its targets are wrong.
struct SplitFields {
  std::string inputs;
  std::string targets;
};

// `name` is "train" or "eval".
SplitFields FieldsOf(const proto::Job& job, std::string_view name);

// Opens the files that a split names, fetching and converting them if need be. `preprocessing` is
// null for the training data, and otherwise what was fitted to that. Errors blame a field.
absl::StatusOr<Source> OpenSource(const proto::Data::Split& split, const proto::Job& job,
                                  const proto::Preprocessing* preprocessing);

}  // namespace tally
