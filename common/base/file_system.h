#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "common/base/files.h"

namespace tally {

// The operations on which a run's files rest, so that tests can cut the power between any two.
// Nothing survives that until it is synced: a file's bytes with the file, its name with its folder.
class FileSystem {
 public:
  // The host's own. Thread-safe.
  static FileSystem& Real();

  virtual ~FileSystem() = default;

  virtual absl::Status MakeFolder(const Path& folder) = 0;
  // Creates the file if there is none.
  virtual absl::Status Append(const Path& file, const absl::Cord& bytes) = 0;
  virtual absl::Status Sync(const Path& file_or_folder) = 0;
  virtual absl::Status Rename(const Path& from, const Path& to) = 0;
  // It takes an empty folder too. What cannot be removed stays.
  virtual void Remove(const Path& file) = 0;

  // The names in a folder, sorted; none if there is no such folder.
  virtual absl::StatusOr<std::vector<std::string>> List(const Path& folder) = 0;
  virtual absl::StatusOr<int64_t> Size(const Path& file) = 0;
  // Fills all of `bytes`, or fails.
  virtual absl::Status Read(const Path& file, int64_t offset, absl::Span<char> bytes) = 0;

  virtual absl::StatusOr<std::string> ReadAll(const Path& file);
  bool Has(const Path& file) { return Size(file).ok(); }

  // Replaces a file that has one writer. Whenever the power fails, it is the old one or the new
  // one; after success, the new one.
  absl::Status Publish(const Path& file, const absl::Cord& bytes);
  // Publish in steps, for a file that comes in pieces. Begin with DiscardDraft, since a crash may
  // have left one. A step that fails discards the draft.
  virtual void DiscardDraft(const Path& file);
  virtual absl::Status AppendToDraft(const Path& file, const absl::Cord& bytes);
  virtual absl::Status PublishDraft(const Path& file);
};

}  // namespace tally
