#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

namespace tally {

using Path = std::filesystem::path;

// "cannot VERB PATH: " and the text of errno.
absl::Status FileError(std::string_view verb, const Path& path);

// Who may read a new file, as far as the umask allows.
enum class Readers : uint8_t { kAnyone, kOwner };

// An open file descriptor.
class File {
 public:
  // `flags` are those of open(2).
  static absl::StatusOr<File> Open(const Path& path, int flags, Readers readers = Readers::kAnyone);

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  const Path& path() const { return path_; }
  absl::Status Write(std::string_view bytes) const;

 private:
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  Path path_;
};

// A file that appears whole or not at all, even if several processes write it at once.
class PendingFile {
 public:
  static absl::StatusOr<PendingFile> Create(const Path& path, Readers readers = Readers::kAnyone);

  PendingFile(PendingFile&&) = default;
  PendingFile& operator=(PendingFile&&) = delete;
  // Removes what was not committed.
  ~PendingFile();

  absl::Status Write(std::string_view bytes) const { return draft_.Write(bytes); }
  absl::Status Write(const absl::Cord& bytes) const;
  // Starts again.
  absl::Status Clear() const;
  // Where the bytes lie until Commit.
  const Path& draft_path() const { return draft_.path(); }
  absl::Status Commit();

 private:
  PendingFile(File draft, Path path) : draft_(std::move(draft)), path_(std::move(path)) {}

  File draft_;
  Path path_;
};

absl::Status WriteFile(const Path& path, const absl::Cord& bytes,
                       Readers readers = Readers::kAnyone);

// For small files: one of more than 4 MiB is refused.
absl::StatusOr<std::string> ReadFile(const Path& path);

absl::Status MakeFolder(const Path& path);

// False also if that cannot be found out.
bool Exists(const Path& path);
bool IsFolder(const Path& path);

}  // namespace tally
