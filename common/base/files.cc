#include "common/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include "common/base/errors.h"

namespace tally {

absl::Status FileError(std::string_view verb, const Path& path) {
  const std::string_view hint = errno == EFBIG ? " (see ulimit -f)" : "";
  const std::string cause = std::generic_category().message(errno);
  return absl::UnavailableError(
      absl::StrCat("cannot ", verb, " ", path.string(), ": ", cause, hint));
}

absl::StatusOr<File> File::Open(const Path& path, int flags, Readers readers) {
  const int descriptor =
      open(path.c_str(), flags | O_CLOEXEC, readers == Readers::kOwner ? 0600 : 0666);
  if (descriptor < 0) return FileError((flags & O_ACCMODE) == O_RDONLY ? "read" : "write", path);
  return File(descriptor, path);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status File::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return FileError("write", path_);
    if (written > 0) bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::StatusOr<PendingFile> PendingFile::Create(const Path& path, Readers readers) {
  // Process ids are not unique among the containers that may share a folder.
  const Path draft_path =
      absl::StrCat(path.string(), ".", absl::Hex(std::random_device()()), ".part");
  ASSIGN_OR_RETURN(File draft, File::Open(draft_path, O_WRONLY | O_CREAT | O_EXCL, readers));
  return PendingFile(std::move(draft), path);
}

PendingFile::~PendingFile() {
  if (draft_.descriptor() >= 0) unlink(draft_.path().c_str());
}

absl::Status PendingFile::Write(const absl::Cord& bytes) const {
  for (const std::string_view piece : bytes.Chunks()) RETURN_IF_ERROR(draft_.Write(piece));
  return absl::OkStatus();
}

absl::Status PendingFile::Clear() const {
  if (ftruncate(draft_.descriptor(), 0) != 0 || lseek(draft_.descriptor(), 0, SEEK_SET) != 0) {
    return FileError("write", path_);
  }
  return absl::OkStatus();
}

absl::Status PendingFile::Commit() {
  if (fsync(draft_.descriptor()) != 0 || rename(draft_.path().c_str(), path_.c_str()) != 0) {
    return FileError("write", path_);
  }
  return absl::OkStatus();
}

absl::Status WriteFile(const Path& path, const absl::Cord& bytes, Readers readers) {
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(path, readers));
  RETURN_IF_ERROR(file.Write(bytes));
  return file.Commit();
}

absl::StatusOr<std::string> ReadFile(const Path& path) {
  static constexpr size_t kLimit = size_t{4} << 20;
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  std::string text;
  std::array<char, 1 << 14> block{};
  while (text.size() <= kLimit) {
    const ssize_t count = read(file.descriptor(), block.data(), block.size());
    if (count == 0) return text;
    if (count < 0 && errno != EINTR) return FileError("read", path);
    if (count > 0) text.append(block.data(), count);
  }
  return InputError(path.string(), " is larger than the limit of 4 MiB; is it the right file?");
}

absl::Status MakeFolder(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (!error) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("cannot create the folder ", path.string(), ": ", error.message()));
}

bool Exists(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

}  // namespace tally
