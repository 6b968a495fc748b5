#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/plan.pb.h"

namespace tally {

// Checks a job that has a sweep, fills in the defaults of what its variants share, and returns
// them, each with a resolved job of its own. Errors blame a field.
//
// The fields that variants may change stay as they were written, since their defaults depend on
// one another: a variant that is sgd must not find Adam's betas.
absl::StatusOr<std::vector<proto::Variant>> ResolveSweep(proto::Job& job);

// The same error, blaming the same field, with the variant's name if there is one.
absl::Status InVariant(std::string_view name, const absl::Status& error);

// The place of `name` among a job's variants, of which it has none if it is no sweep.
absl::StatusOr<int> FindVariant(const std::string& name, absl::Span<const std::string> names);

}  // namespace tally
