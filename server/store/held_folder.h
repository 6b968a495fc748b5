#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/file_system.h"

namespace tally {

// The host's file system within one folder, which it creates and takes hold of at its first use.
// Paths that begin with the folder's name lead there from then on, even if it is moved and another
// takes that name. Thread-safe.
class HeldFolder final : public FileSystem {
 public:
  explicit HeldFolder(Path name) : name_(std::move(name)) {}

  // `lock` is a file at the top of the folder. Once it is no longer there, another process may lock
  // the folder, so every operation fails as NotFound.
  void RelyOn(File lock);

  // The folder's name, or its new one if it has been moved.
  Path Whereabouts();
  // For a file that has several writers or few readers. See tally::WriteFile.
  absl::Status WriteFile(const Path& file, const absl::Cord& bytes, Readers readers);
  absl::StatusOr<File> Open(const Path& file, int flags);

  absl::Status MakeFolder(const Path& folder) override;
  absl::Status Append(const Path& file, const absl::Cord& bytes) override;
  absl::Status Sync(const Path& file_or_folder) override;
  absl::Status Rename(const Path& from, const Path& to) override;
  void Remove(const Path& file) override;
  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override;
  absl::StatusOr<int64_t> Size(const Path& file) override;
  absl::Status Read(const Path& file, int64_t offset, absl::Span<char> bytes) override;

 private:
  // A path that leads to the folder wherever it is.
  absl::StatusOr<Path> Anchor();
  // Calls `operation` with the anchored form of `path`, and puts the name back in its error.
  template <typename Operation>
  auto At(const Path& path, const Operation& operation) -> decltype(operation(path));

  const Path name_;
  std::mutex mutex_;
  std::optional<File> folder_;
  std::optional<File> lock_;
};

}  // namespace tally
