#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file_system.h"
#include "common/storage/object_store.h"
#include "common/storage/retry.h"

// This process's way to S3, with the credentials and the endpoint of its environment.
namespace tally {

// How long a request may stand still before it fails.
enum class Timeout : uint8_t {
  kShort,  // For a lease, which may lapse meanwhile.
  kLong,
};

// The first call loads the library.
absl::StatusOr<std::shared_ptr<Buckets>> OpenBuckets(Timeout timeout = Timeout::kLong);

// For someone who waits at a terminal: gives up within seconds.
bool BackOffBriefly(const absl::Status& cause, absl::Duration paused, absl::Duration pause);

// Says why a folder in a bucket cannot be listed, as InvalidArgument if waiting will not help. Any
// other path passes.
absl::Status CheckBucket(const Path& folder);

// The one in which to read `path`, be it in a bucket or not.
FileSystem& FileSystemOf(const Path& path);
inline bool IsThere(const Path& file) { return FileSystemOf(file).Has(file); }

}  // namespace tally
