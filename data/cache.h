#pragma once

#include "absl/status/statusor.h"
#include "common/files.h"
#include "data/mapped_file.h"

namespace tally {

// A folder of the user's cache, created if need be: under $TALLY_CACHE, $XDG_CACHE_HOME/tally or
// ~/.cache/tally. Files appear in it whole, so any number of processes may share it.
absl::StatusOr<Path> CacheFolder(const Path& name);

// Writes the uncompressed contents of `source` to `target`, without committing it.
absl::Status Gunzip(const Path& source, const PendingFile& target);

// Maps a file. A gzipped one is first unpacked into the cache, once for each content.
absl::StatusOr<MappedFile> MapUnpacked(const Path& path);

}  // namespace tally
