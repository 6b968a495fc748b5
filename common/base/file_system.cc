#include "common/base/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "common/base/errors.h"

namespace tally {
namespace {

Path DraftOf(const Path& file) { return file.string() + ".part"; }

class RealFileSystem final : public FileSystem {
 public:
  absl::Status MakeFolder(const Path& folder) override {
    if (IsFolder(folder)) return absl::OkStatus();
    const Path parent = std::filesystem::absolute(folder).parent_path();
    RETURN_IF_ERROR(MakeFolder(parent));
    RETURN_IF_ERROR(tally::MakeFolder(folder));
    return Sync(parent);
  }

  absl::Status Append(const Path& path, const absl::Cord& bytes) override {
    ASSIGN_OR_RETURN(const File file, File::Open(path, O_WRONLY | O_CREAT | O_APPEND));
    for (const std::string_view piece : bytes.Chunks()) RETURN_IF_ERROR(file.Write(piece));
    return absl::OkStatus();
  }

  absl::Status Sync(const Path& path) override {
    ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
    // Some network file systems cannot sync a folder, and need not.
    if (fsync(file.descriptor()) != 0 && errno != EINVAL) return FileError("write", path);
    return absl::OkStatus();
  }

  absl::Status Rename(const Path& from, const Path& to) override {
    return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : FileError("write", to);
  }

  void Remove(const Path& file) override { std::remove(file.c_str()); }

  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      errno = error.value();
      return FileError("read", folder);
    }
    std::ranges::sort(names);
    return names;
  }

  absl::StatusOr<int64_t> Size(const Path& file) override {
    struct stat facts{};
    if (stat(file.c_str(), &facts) != 0) return FileError("read", file);
    return facts.st_size;
  }

  absl::Status Read(const Path& path, int64_t offset, absl::Span<char> bytes) override {
    ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
    while (!bytes.empty()) {
      const ssize_t count = pread(file.descriptor(), bytes.data(), bytes.size(), offset);
      if (count == 0) return absl::DataLossError(absl::StrCat(path.string(), " is cut short"));
      if (count < 0 && errno != EINTR) return FileError("read", path);
      offset += std::max<ssize_t>(count, 0);
      bytes.remove_prefix(std::max<ssize_t>(count, 0));
    }
    return absl::OkStatus();
  }
};

}  // namespace

FileSystem& FileSystem::Real() {
  static RealFileSystem real;
  return real;
}

absl::StatusOr<std::string> FileSystem::ReadAll(const Path& file) {
  ASSIGN_OR_RETURN(const int64_t size, Size(file));
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(Read(file, 0, absl::MakeSpan(bytes)));
  return bytes;
}

absl::Status FileSystem::Publish(const Path& file, const absl::Cord& bytes) {
  DiscardDraft(file);
  RETURN_IF_ERROR(AppendToDraft(file, bytes));
  return PublishDraft(file);
}

void FileSystem::DiscardDraft(const Path& file) { Remove(DraftOf(file)); }

absl::Status FileSystem::AppendToDraft(const Path& file, const absl::Cord& bytes) {
  absl::Status status = Append(DraftOf(file), bytes);
  if (!status.ok()) DiscardDraft(file);
  return status;
}

absl::Status FileSystem::PublishDraft(const Path& file) {
  absl::Status status = Sync(DraftOf(file));
  if (status.ok()) status = Rename(DraftOf(file), file);
  if (status.ok()) return Sync(file.parent_path());
  DiscardDraft(file);
  return status;
}

}  // namespace tally
