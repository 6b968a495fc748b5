#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "common/base/files.h"
#include "common/base/range.h"

namespace tally {

// Whole files that several hosts share, as S3 keeps them. Each call is one attempt, and
// thread-safe.
//
// Unavailable is the one error that may pass. A call that fails so may have taken effect, or may
// still do so at any later time. NotFound is for a file or an upload that is not there.
class ObjectStore {
 public:
  struct Object {
    std::string name;  // Within the folder that was listed.
    int64_t size = 0;
    std::string version;  // It changes with the contents.
  };
  // A file that is being written. It appears when the upload is completed, and never once that is
  // aborted.
  struct Upload {
    Path file;
    std::string id;
  };

  virtual ~ObjectStore() = default;

  // The files and folders in a folder, sorted.
  virtual absl::StatusOr<std::vector<std::string>> List(const Path& folder) = 0;
  virtual absl::StatusOr<Object> Stat(const Path& file) = 0;
  // As much of that range as the file has.
  virtual absl::StatusOr<std::string> Read(const Path& file, Range bytes) = 0;

  // For small files. Of several calls of Create, one succeeds, and the others give AlreadyExists.
  virtual absl::Status Create(const Path& file, const std::string& bytes) = 0;
  virtual absl::Status Replace(const Path& file, const std::string& bytes) = 0;
  // Leaves any other version alone. Without one, it removes any.
  virtual absl::Status Remove(const Path& file, const std::string& version) = 0;

  virtual absl::StatusOr<Upload> BeginUpload(const Path& file) = 0;
  // Parts count from 1, and come in order. All but the last have at least 5 MiB. Returns a receipt.
  virtual absl::StatusOr<std::string> UploadPart(const Upload& upload, int number,
                                                 const absl::Cord& bytes) = 0;
  virtual absl::Status CompleteUpload(const Upload& upload,
                                      absl::Span<const std::string> receipts) = 0;
  virtual absl::Status AbortUpload(const Upload& upload) = 0;
  // Those under way anywhere within a folder.
  virtual absl::StatusOr<std::vector<Upload>> ListUploads(const Path& folder) = 0;

  absl::StatusOr<std::string> ReadAll(const Path& file) { return Read(file, {0, INT64_MAX}); }
};

// S3 itself, which also holds data.
class Buckets : public ObjectStore {
 public:
  // Every file at any depth, sorted by name.
  virtual absl::StatusOr<std::vector<Object>> ListAll(const Path& folder) = 0;
};

}  // namespace tally

// What libtally_s3.so offers. A request fails once nothing has moved for `timeout_ms`. The caller
// owns the result.
extern "C" tally::Buckets* TallyOpenS3(int timeout_ms);
