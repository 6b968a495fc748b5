#pragma once

#include "absl/types/span.h"
#include "common/floats.h"
#include "common/layout.h"

namespace tally {

// The safetensors file of one version, given all its chunks in order. It shares their memory, and
// holds nothing but the tensors: no time, host or cluster.
Payload EncodeSafetensors(const Layout& layout, absl::Span<const Payload> chunks);

}  // namespace tally
