#include "server/store/held_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_replace.h"
#include "common/base/errors.h"
#include "common/storage/retry.h"

namespace tally {
namespace {

Path LinkTo(const File& file) { return absl::StrCat("/proc/self/fd/", file.descriptor()); }

// Any other error may pass, and shows in the operation that follows.
bool IsGone(const File& file, const File& folder) {
  struct stat named{};
  struct stat held{};
  if (fstatat(folder.descriptor(), file.path().filename().c_str(), &named, 0) != 0 ||
      fstat(file.descriptor(), &held) != 0) {
    return errno == ENOENT || errno == ESTALE;
  }
  return named.st_ino != held.st_ino;
}

}  // namespace

void HeldFolder::RelyOn(File lock) {
  const std::scoped_lock guard(mutex_);
  lock_.emplace(std::move(lock));
}

absl::StatusOr<Path> HeldFolder::Anchor() {
  const std::scoped_lock guard(mutex_);
  if (!folder_) {
    RETURN_IF_ERROR(Real().MakeFolder(name_));
    ASSIGN_OR_RETURN(File folder, File::Open(name_, O_PATH | O_DIRECTORY));
    folder_.emplace(std::move(folder));
  }
  if (lock_ && IsGone(*lock_, *folder_)) {
    return absl::NotFoundError(absl::StrCat("the folder ", name_.string(), ", or its ",
                                            lock_->path().filename().string(),
                                            ", was deleted while the job ran"));
  }
  return LinkTo(*folder_);
}

template <typename Operation>
auto HeldFolder::At(const Path& path, const Operation& operation) -> decltype(operation(path)) {
  ASSIGN_OR_RETURN(const Path anchor, Anchor());
  auto result = operation(anchor / path.lexically_relative(name_));
  if (result.ok()) return result;
  const absl::Status error = StatusOf(result);
  return absl::Status(
      error.code(),
      absl::StrReplaceAll(error.message(), {{(anchor / "").string(), (name_ / "").string()}}));
}

Path HeldFolder::Whereabouts() {
  const absl::StatusOr<Path> anchor = Anchor();
  std::error_code ignored;
  if (!anchor.ok() || std::filesystem::equivalent(*anchor, name_, ignored)) return name_;
  return std::filesystem::read_symlink(*anchor, ignored);
}

absl::Status HeldFolder::WriteFile(const Path& file, const absl::Cord& bytes, Readers readers) {
  return At(file, [&](const Path& path) { return tally::WriteFile(path, bytes, readers); });
}

absl::StatusOr<File> HeldFolder::Open(const Path& file, int flags) {
  return At(file, [&](const Path& path) { return File::Open(path, flags); });
}

absl::Status HeldFolder::MakeFolder(const Path& folder) {
  return At(folder, [](const Path& path) { return Real().MakeFolder(path); });
}

absl::Status HeldFolder::Append(const Path& file, const absl::Cord& bytes) {
  return At(file, [&](const Path& path) { return Real().Append(path, bytes); });
}

absl::Status HeldFolder::Sync(const Path& file_or_folder) {
  return At(file_or_folder, [](const Path& path) { return Real().Sync(path); });
}

absl::Status HeldFolder::Rename(const Path& from, const Path& to) {
  return At(from, [&](const Path& source) {
    return At(to, [&](const Path& target) { return Real().Rename(source, target); });
  });
}

void HeldFolder::Remove(const Path& file) {
  At(file, [](const Path& path) {
    Real().Remove(path);
    return absl::OkStatus();
  }).IgnoreError();
}

absl::StatusOr<std::vector<std::string>> HeldFolder::List(const Path& folder) {
  return At(folder, [](const Path& path) { return Real().List(path); });
}

absl::StatusOr<int64_t> HeldFolder::Size(const Path& file) {
  return At(file, [](const Path& path) { return Real().Size(path); });
}

absl::Status HeldFolder::Read(const Path& file, int64_t offset, absl::Span<char> bytes) {
  return At(file, [&](const Path& path) { return Real().Read(path, offset, bytes); });
}

}  // namespace tally
