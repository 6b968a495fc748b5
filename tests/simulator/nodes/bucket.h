#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/storage/object_store.h"

namespace tally::simulator {

// A store in memory that never fails. As in S3, a version is a hash of the contents.
class Bucket : public ObjectStore {
 public:
  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override;
  absl::StatusOr<Object> Stat(const Path& file) override;
  absl::StatusOr<std::string> Read(const Path& file, Range bytes) override;
  absl::Status Create(const Path& file, const std::string& bytes) override;
  absl::Status Replace(const Path& file, const std::string& bytes) override;
  absl::Status Remove(const Path& file, const std::string& version) override;
  absl::StatusOr<Upload> BeginUpload(const Path& file) override;
  absl::StatusOr<std::string> UploadPart(const Upload& upload, int number,
                                         const absl::Cord& bytes) override;
  absl::Status CompleteUpload(const Upload& upload,
                              absl::Span<const std::string> receipts) override;
  absl::Status AbortUpload(const Upload& upload) override;
  absl::StatusOr<std::vector<Upload>> ListUploads(const Path& folder) override;

 private:
  struct Parts {
    Path file;
    std::map<int, std::string> bytes;
  };

  std::map<std::string, std::string> files_;
  std::map<std::string, Parts> uploads_;  // By id.
  int64_t last_upload_ = 0;
};

}  // namespace tally::simulator
