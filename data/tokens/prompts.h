#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "data/tokens/token_file.h"

namespace tally {

// Calls `take` with each line of a text, but for the blank ones, or each row of an array, which may
// end in padding of -1. It gets the number of the line, from 1, or of the row, from 0; and the last
// `context` tokens, with such padding after them.
absl::Status ForEachPrompt(const Tokens& tokens, int64_t context, int64_t vocabulary,
                           absl::FunctionRef<absl::Status(int64_t, absl::Span<const float>)> take);

}  // namespace tally
