#pragma once

#include <optional>

#include "absl/types/span.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"

namespace tally {

// The last tensor that holds NaN or infinity, since backward meets that one first. It takes all
// chunks, in order, and passes over frozen tensors and counters.
std::optional<int> NonfiniteTensor(const Layout& layout, absl::Span<const Payload> chunks);

// The same within one chunk.
std::optional<int> NonfiniteTensor(const Layout& layout, ChunkId chunk, const Payload& data);

}  // namespace tally
