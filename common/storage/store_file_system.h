#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/file_system.h"
#include "common/storage/object_store.h"
#include "common/storage/retry.h"

namespace tally {

// A store as a FileSystem. Thread-safe.
//
// A draft is an upload. A store cannot append, so a file that grows is kept in memory, and is
// uploaded whole at Sync, and before any other file is published. One whose name ends in .part is
// scratch, and stays in memory.
//
// With `check_lease`, a writer that has lost its lease changes nothing that matters, however long
// its requests are under way:
//  - Every file is written as an upload, and the lease is checked after that has begun and before
//    it is completed. The next holder aborts all uploads before it reads. So either the check
//    fails, or the upload is aborted, or the file is there for the next holder to find.
//  - A removal names the version that the file had before the check.
class StoreFileSystem final : public FileSystem {
 public:
  struct Options {
    Backoff backoff;
    // Asks the store, and gives NotFound if the lease is lost.
    std::function<absl::Status()> check_lease = absl::OkStatus;
    // Callers take a file that cannot be read for one that is not there. So that they write nothing
    // in that belief, all calls then fail, as they do once the lease is lost: with NotFound.
    bool is_writer = true;
  };

  // Keeps a reference to `store`.
  StoreFileSystem(ObjectStore& store, Options options)
      : store_(store), options_(std::move(options)) {}

  absl::Status MakeFolder(const Path& folder) override;
  absl::Status Append(const Path& file, const absl::Cord& bytes) override;
  absl::Status Sync(const Path& file_or_folder) override;
  // Copies the file through this process.
  absl::Status Rename(const Path& from, const Path& to) override;
  void Remove(const Path& file) override;

  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override;
  absl::StatusOr<int64_t> Size(const Path& file) override;
  absl::Status Read(const Path& file, int64_t offset, absl::Span<char> bytes) override;
  absl::StatusOr<std::string> ReadAll(const Path& file) override;

  void DiscardDraft(const Path& file) override;
  absl::Status AppendToDraft(const Path& file, const absl::Cord& bytes) override;
  absl::Status PublishDraft(const Path& file) override;

 private:
  struct Draft {
    std::optional<ObjectStore::Upload> upload;
    std::vector<std::string> receipts;
    absl::Cord unsent;
    int64_t size = 0;
  };
  struct Growing {
    absl::Cord bytes;
    bool is_stored = false;
  };
  // What was last read. A checkpoint is read in order, and in pieces too small for a request each.
  struct Window {
    Path file;
    int64_t offset = 0;
    std::string bytes;
  };

  template <typename Request>
  auto Ask(const Request& request) -> decltype(request());
  template <typename Request>
  auto AskToRead(const Request& request) -> decltype(request());
  absl::Status CheckLease();
  absl::Status Break(const absl::Status& cause);

  absl::Status SendPart(const Path& file, Draft& draft, size_t bytes);
  absl::Status SendFullParts(const Path& file, Draft& draft);
  absl::Status Complete(const Path& file, Draft& draft);
  // Aborts the upload if that fails.
  absl::Status Store(const Path& file, Draft draft);
  absl::Status Store(const Path& file, Growing& growing);
  void Abort(const Draft& draft);

  ObjectStore& store_;
  const Options options_;

  std::recursive_mutex mutex_;
  absl::Status broken_;
  std::map<Path, Draft> drafts_;
  std::map<Path, Growing> growing_;
  Window window_;
};

}  // namespace tally
