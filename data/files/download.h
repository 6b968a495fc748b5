#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/files.h"

namespace tally {

// Writes the body of an http(s) URL to `target`, which must be empty, without committing it. Tries
// again a few times if the failure may pass. Gives up on a body that passes `max_bytes`.
absl::Status Download(const std::string& url, int64_t max_bytes, const PendingFile& target);

// The path of a file that a job names. What is at a URL or in a bucket is downloaded into the
// cache, once, and checked.
absl::StatusOr<Path> Fetch(const std::string& location);

}  // namespace tally
