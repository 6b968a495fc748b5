#pragma once

#include <string>

#include "absl/status/status.h"
#include "common/files.h"

namespace tally {

// Writes the body of an http(s) URL to `target`, without committing it. Gives up on a transfer that
// stalls, or that passes `max_bytes`.
absl::Status Download(const std::string& url, int64_t max_bytes, const PendingFile& target);

}  // namespace tally
