#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"

namespace tally {

// A tensor of a safetensors file. It points into the file.
struct StoredTensor {
  std::string type;  // "F32".
  Shape shape;
  std::string_view bytes;

  // Converts F64, F32, F16 and BF16. Fails on other types, and on a value that is not finite.
  absl::Status ReadFloats(Range elements, float* values) const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

// Checks that the file holds all that its header claims.
absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view file);

}  // namespace tally
