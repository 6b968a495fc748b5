#include "common/storage/buckets.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "common/base/library.h"
#include "common/storage/location.h"
#include "common/storage/store_file_system.h"

namespace tally {
namespace {

using Opened = absl::StatusOr<std::shared_ptr<Buckets>>;

Opened Load(int timeout_ms) {
  ASSIGN_OR_RETURN(void* const open, FindInLibrary("libtally_s3.so", "TallyOpenS3"));
  return std::shared_ptr<Buckets>(reinterpret_cast<decltype(&TallyOpenS3)>(open)(timeout_ms));
}

}  // namespace

Opened OpenBuckets(Timeout timeout) {
  // The SDK's own statics would be gone by the time that these were destroyed.
  if (timeout == Timeout::kShort) {
    static const absl::NoDestructor<Opened> impatient(Load(3'000));
    return *impatient;
  }
  static const absl::NoDestructor<Opened> patient(Load(20'000));
  return *patient;
}

bool BackOffBriefly(const absl::Status& /*cause*/, absl::Duration paused, absl::Duration pause) {
  if (paused > absl::Seconds(1)) return false;
  absl::SleepFor(pause);
  return true;
}

absl::Status CheckBucket(const Path& folder) {
  if (!IsInBucket(folder)) return absl::OkStatus();
  if (Normalized(folder).native().size() == kBucketScheme.size() ||
      folder.native()[kBucketScheme.size()] == '/') {
    return InputError(folder.string(), " names no bucket; write s3://BUCKET/FOLDER");
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<Buckets> buckets, OpenBuckets(Timeout::kShort));
  absl::Status listed = Retry(BackOffBriefly, [&] { return buckets->List(folder).status(); });
  if (!absl::IsUnavailable(listed)) return listed;
  return absl::UnavailableError(
      absl::StrCat(listed.message(), "; check that the store is up, and AWS_ENDPOINT_URL"));
}

FileSystem& FileSystemOf(const Path& path) {
  // Without the library, nothing is found. CheckBucket says why.
  if (!IsInBucket(path) || !OpenBuckets().ok()) return FileSystem::Real();
  static absl::NoDestructor<StoreFileSystem> buckets(
      **OpenBuckets(), StoreFileSystem::Options{.backoff = BackOffBriefly, .is_writer = false});
  return *buckets;
}

}  // namespace tally
