#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/storage/object_store.h"

namespace tally {

// The host's files as a store, for a folder that several hosts have mounted. It takes no lock,
// since a process may be paused while it holds one. None of its errors is one that passes.
class FolderStore final : public ObjectStore {
 public:
  // Uploads lie in `scratch`, which is on the same file system as their files.
  explicit FolderStore(Path scratch) : scratch_(std::move(scratch)) {}

  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override;
  absl::StatusOr<Object> Stat(const Path& file) override;
  absl::StatusOr<std::string> Read(const Path& file, Range bytes) override;

  // Only their owner may read these files.
  absl::Status Create(const Path& file, const std::string& bytes) override;
  absl::Status Replace(const Path& file, const std::string& bytes) override;
  absl::Status Remove(const Path& file, const std::string& version) override;

  absl::StatusOr<Upload> BeginUpload(const Path& file) override;
  absl::StatusOr<std::string> UploadPart(const Upload& upload, int number,
                                         const absl::Cord& bytes) override;
  absl::Status CompleteUpload(const Upload& upload,
                              absl::Span<const std::string> receipts) override;
  absl::Status AbortUpload(const Upload& upload) override;
  // Gives all of this store's, each with its place in `scratch` as its file.
  absl::StatusOr<std::vector<Upload>> ListUploads(const Path& folder) override;

 private:
  const Path scratch_;
};

}  // namespace tally
