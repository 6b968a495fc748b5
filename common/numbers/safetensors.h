#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"

namespace tally {

// The safetensors file of one version, given all its chunks in order. It shares their memory, and
// holds nothing but the tensors: no time, host or cluster.
Payload EncodeSafetensors(const Layout& layout, absl::Span<const Payload> chunks);

// A tensor of a safetensors file. It points into the file.
struct StoredTensor {
  std::string type;  // "F32".
  Shape shape;
  std::string_view bytes;

  // Converts F64, F32, F16 and BF16. Fails on other types, and on a value that is not finite.
  absl::Status ReadFloats(float* values) const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

// Checks that the file holds all that its header claims.
absl::StatusOr<StoredTensors> ParseSafetensors(std::string_view file);

}  // namespace tally
