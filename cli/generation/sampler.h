#pragma once

#include <cstdint>

#include "absl/types/span.h"

namespace tally {

// Chooses tokens. The choice follows from the logits, these settings and its number alone.
struct Sampler {
  double temperature = 1;  // At 0, it takes the likeliest.
  int64_t top_k = 0;       // If above 0, it chooses among so many of the likeliest.
  uint64_t seed = 0;

  int64_t Choose(absl::Span<const float> logits, int64_t number) const;
};

}  // namespace tally
