#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tally::cpu {

// How many parts a filter gradient of `size` floats is cut into, where `most` would each be worth
// their own pass over it. A large one has results enough for all threads, and stays whole.
int64_t PartsOfGradient(int64_t size, int64_t most);

// Has each part write its `size` floats, on several threads, and adds them up in order.
void SumParts(int64_t parts, int64_t size, absl::FunctionRef<void(int64_t part, float*)> write,
              float* sum);

}  // namespace tally::cpu
