#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "google/protobuf/repeated_ptr_field.h"

namespace tally {

// What a pattern may call a tensor: by its layer's name, or by its layer's kind.
struct TensorNames {
  std::string name;     // "layer1.0.bn1.weight".
  std::string by_kind;  // "batch_norm.weight".
};

// Which of `tensors` a list of patterns picks.
//
// A pattern has the wildcards of a shell. It matches a whole name, or the part before any dot:
// "layer1", "*.bias", "*_norm". One that starts with "!" drops tensors that those before it picked.
// A pattern that matches nothing is an error.
absl::StatusOr<std::vector<bool>> Pick(
    const google::protobuf::RepeatedPtrField<std::string>& patterns,
    absl::Span<const TensorNames> tensors);

}  // namespace tally
