#pragma once

#include "absl/status/statusor.h"
#include "common/base/files.h"

namespace tally {

// For a file or a folder in a bucket, its copy in the cache, with the same name. That is made once
// for each version, and checked at each call. Any other path comes back as it is.
absl::StatusOr<Path> LocalCopy(const Path& path);

absl::Status CopyFromBucket(const Path& file, const Path& target);

}  // namespace tally
