#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "data/files/mapped_file.h"

namespace tally {

// A folder of the user's cache, created if need be: under $TALLY_CACHE, $XDG_CACHE_HOME/tally or
// ~/.cache/tally. Files appear in it whole, so any number of processes may share it.
absl::StatusOr<Path> CacheFolder(const Path& name);

using MakeFile = absl::FunctionRef<absl::Status(const PendingFile&)>;

// Has `make` write a file of the cache unless it `is_whole`. Of processes that ask at once, one
// does so while the others wait.
absl::Status Provide(const Path& path, absl::FunctionRef<bool()> is_whole, MakeFile make);

// Maps what a folder of the cache has under `key`, after checking all of it. If that is missing or
// damaged, `make` writes it.
absl::StatusOr<MappedFile> Cached(const Path& folder, std::string_view key, MakeFile make);

// The same for a download, which is named by its checksum. `download` must check that.
absl::StatusOr<Path> CachedDownload(const std::string& sha256, MakeFile download);

// Refuses bytes that are not a file of some format or, unless `is_whole`, the start of one. A start
// has at least 1 MiB.
using FormatCheck = std::function<absl::Status(std::string_view bytes, bool is_whole)>;

// Writes a file as it is unpacked, and checks it each time that it has doubled. So a small archive
// of something else cannot fill the disk.
class Unpacker {
 public:
  // Keeps a reference to `target`, and does not commit it.
  Unpacker(const PendingFile& target, FormatCheck check)
      : target_(target), check_(std::move(check)) {}

  absl::Status Write(std::string_view bytes);
  absl::Status Finish() const { return Check(/*is_whole=*/true); }

 private:
  absl::Status Check(bool is_whole) const;

  const PendingFile& target_;
  FormatCheck check_;
  size_t written_ = 0;
  size_t check_at_ = size_t{1} << 20;
};

// The check that suits every format: none starts with nothing but zeros.
absl::Status CheckNotBlank(std::string_view bytes, bool is_whole);

// Writes the uncompressed contents of `source` to `target`, without committing it.
absl::Status Gunzip(const Path& source, const PendingFile& target,
                    const FormatCheck& check = CheckNotBlank);

// Maps a file. A gzipped one is first unpacked into the cache, once for each content, if it passes
// `check`.
absl::StatusOr<MappedFile> MapUnpacked(const Path& path, const FormatCheck& check = CheckNotBlank);

}  // namespace tally
