#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/files.h"
#include "data/mapped_file.h"

namespace tally {

// A folder of the user's cache, created if need be: under $TALLY_CACHE, $XDG_CACHE_HOME/tally or
// ~/.cache/tally. Files appear in it whole, so any number of processes may share it.
absl::StatusOr<Path> CacheFolder(const Path& name);

// Returns the path of a file in a folder of the cache. If it is not there, `make` writes it; of
// processes that ask at once, one does so while the others wait.
absl::StatusOr<Path> Cached(const Path& folder, std::string_view name,
                            absl::FunctionRef<absl::Status(const PendingFile&)> make);

absl::Status DamagedInCache(const Path& path);

// Writes the uncompressed contents of `source` to `target`, without committing it.
absl::Status Gunzip(const Path& source, const PendingFile& target);

// Maps a file. A gzipped one is first unpacked into the cache, once for each content.
absl::StatusOr<MappedFile> MapUnpacked(const Path& path);

}  // namespace tally
