#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "data/array.h"

namespace tally {

// An array of an NPZ file, which is unpacked into the cache. An empty name means the only one.
absl::StatusOr<Array> OpenInNpz(const Path& path, std::string_view name);

}  // namespace tally
