#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "common/base/range.h"

// Hashes of much data, computed on all usable cores: the SHA-256 of the SHA-256s of its blocks.
// Checkpoints hold them, so they must not change.
namespace tally {

// `hash` gives the SHA-256 of a range of the `count` items. It is called from several threads.
std::string DigestInBlocks(int64_t count, absl::FunctionRef<std::string(Range)> hash);

std::string Digest(std::string_view bytes);

}  // namespace tally
