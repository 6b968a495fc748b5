#include "data/files/bucket_copy.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "common/storage/buckets.h"
#include "common/storage/location.h"
#include "data/files/cache.h"
#include "data/files/digest.h"
#include "data/files/progress.h"

namespace tally {
namespace {

using Object = ObjectStore::Object;

constexpr int64_t kBytesPerRequest = 8 << 20;
constexpr size_t kFilesAtOnce = 8;

bool BackOff(const absl::Status& /*cause*/, absl::Duration paused, absl::Duration pause) {
  absl::SleepFor(pause);
  return paused < absl::Seconds(10);
}

// Tells `on_bytes` of each piece.
absl::Status Copy(Buckets& buckets, const Path& file, const Object& object, const Path& target,
                  absl::FunctionRef<void(int64_t)> on_bytes) {
  RETURN_IF_ERROR(MakeFolder(target.parent_path()));
  ASSIGN_OR_RETURN(PendingFile copy, PendingFile::Create(target));
  for (int64_t offset = 0; offset < object.size; offset += kBytesPerRequest) {
    const Range range{offset, std::min(offset + kBytesPerRequest, object.size)};
    ASSIGN_OR_RETURN(const std::string bytes,
                     Retry(BackOff, [&] { return buckets.Read(file, range); }));
    RETURN_IF_ERROR(copy.Write(bytes));
    on_bytes(range.size());
  }
  ASSIGN_OR_RETURN(const Object after, Retry(BackOff, [&] { return buckets.Stat(file); }));
  if (after.version == object.version) return copy.Commit();
  return absl::UnavailableError(
      absl::StrCat(file.string(), " was replaced while it was read; try again"));
}

absl::Status CopyAll(Buckets& buckets, const Path& folder, absl::Span<const Object> objects,
                     const Path& target) {
  int64_t total = 0;
  for (const Object& object : objects) total += object.size;
  Progress progress("downloading", total);
  std::mutex mutex;
  int64_t done = 0;
  absl::Status status;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < objects.size(); i = next++) {
      const Object& object = objects[i];
      const absl::Status copied =
          Copy(buckets, folder / object.name, object, target / object.name, [&](int64_t bytes) {
            const std::scoped_lock lock(mutex);
            progress.Show(done += bytes);
          });
      const std::scoped_lock lock(mutex);
      status.Update(copied);
      if (!status.ok()) return;
    }
  };
  std::vector<std::jthread> threads(std::min(kFilesAtOnce, objects.size()));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  return status;
}

// Named as within the folder that `path` is in.
absl::StatusOr<std::vector<Object>> ObjectsAt(Buckets& buckets, const Path& path) {
  const auto file = Retry(BackOff, [&] { return buckets.Stat(path); });
  // Some stores show a folder as an empty file.
  if (file.ok() && file->size > 0) return std::vector{*file};
  if (absl::IsUnavailable(file.status())) return file.status();
  ASSIGN_OR_RETURN(std::vector<Object> objects,
                   Retry(BackOff, [&] { return buckets.ListAll(path); }));
  if (objects.empty() && file.ok()) return std::vector{*file};
  if (objects.empty()) return InputError("cannot read ", path.string(), ": there is no such file");
  for (Object& object : objects) {
    const Path name = object.name;
    if (name.is_absolute() || std::ranges::count(name, "..") > 0)
      return InputError(path.string(), " has a file named ", Quoted(object.name), "; rename it");
    object.name = path.filename() / name;
  }
  return objects;
}

}  // namespace

absl::StatusOr<Path> LocalCopy(const Path& path) {
  if (!IsInBucket(path)) return path;
  const Path normal = Normalized(path);
  ASSIGN_OR_RETURN(const std::shared_ptr<Buckets> buckets, OpenBuckets());
  ASSIGN_OR_RETURN(const std::vector<Object> objects, ObjectsAt(*buckets, normal));
  Sha256Stream versions;
  versions.Add(normal.native());
  for (const Object& object : objects)
    versions.Add(absl::StrCat("\n", object.size, " ", object.version, " ", object.name));
  ASSIGN_OR_RETURN(Path folder, CacheFolder("buckets"));
  folder /= versions.Finish();

  const auto digest = [&]() -> absl::StatusOr<std::string> {
    Sha256Stream all;
    for (const Object& object : objects) {
      ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(folder / object.name));
      all.Add(Digest(file.bytes()));
    }
    return all.Finish();
  };
  const Path checksum = folder.string() + ".sha256";
  const auto is_whole = [&] { return Exists(checksum) && digest() == ReadFile(checksum); };
  // Not parent_path, which makes "s3:" of a whole bucket.
  const Path source = normal.native().substr(0, normal.native().rfind('/') + 1);
  RETURN_IF_ERROR(Provide(checksum, is_whole, [&](const PendingFile& file) -> absl::Status {
    RETURN_IF_ERROR(CopyAll(*buckets, source, objects, folder));
    ASSIGN_OR_RETURN(const std::string sum, digest());
    return file.Write(sum);
  }));
  return folder / normal.filename();
}

absl::Status CopyFromBucket(const Path& file, const Path& target) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Buckets> buckets, OpenBuckets());
  ASSIGN_OR_RETURN(const Object object, Retry(BackOff, [&] { return buckets->Stat(file); }));
  return Copy(*buckets, file, object, target, [](int64_t /*bytes*/) {});
}

}  // namespace tally
