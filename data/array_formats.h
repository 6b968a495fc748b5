#pragma once

#include <array>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "data/array.h"
#include "data/array_header.h"
#include "data/files/cache.h"
#include "data/files/mapped_file.h"

// The formats of array files, for training and for `tally predict`. To add one, write its functions
// in a source file of this folder, declare them here, give them a row of kArrayFormats, and add the
// file to `array_file` in BUILD. Jobs need no new field, since the file tells its format.
namespace tally {

struct ArrayFormat {
  // Whether a file holds several arrays by name. A job gives such a file as `npz`, whatever its
  // format, and `tally predict` takes the name from --array.
  bool is_archive;
  // `bytes` may be only the first MiB. A format without magic bytes can go by the path, and then
  // works for local files only, since a download is named by its checksum.
  bool (*recognizes)(const Path& path, std::string_view bytes);
  // `name` is for an archive, where an empty one means the only array. Errors name the path.
  //
  // Values that lie in `file` as an ArrayHeader can describe are used in place; others are first
  // decoded with Cached(). So is every array of an archive, since the digests of large arrays are
  // remembered by file.
  absl::StatusOr<Array> (*open)(const Path& path, const MappedFile& file, std::string_view name);
  // Watches a gzipped file as it is unpacked. An archive cannot be gzipped.
  absl::Status (*check)(std::string_view bytes, bool is_whole) = CheckNotBlank;
};

inline absl::StatusOr<Array> OpenIdxOrNpy(const Path& path, const MappedFile& file,
                                          std::string_view /*name*/) {
  return Array::Parse(path, file);
}

bool IsNpz(const Path& path, std::string_view bytes);
absl::StatusOr<Array> OpenNpz(const Path& path, const MappedFile& file, std::string_view name);

// New rows go last. Later rows are asked first, since other files may begin with IDX's short magic.
// A file that no format recognises goes to the first row of the kind that is wanted, whose error
// tells the user what to do.
inline constexpr std::array kArrayFormats = {
    ArrayFormat{.is_archive = false,
                .recognizes = [](const Path& /*path*/,
                                 std::string_view bytes) { return IsIdxOrNpy(bytes); },
                .open = OpenIdxOrNpy,
                .check = CheckArrayFormat},
    ArrayFormat{.is_archive = true, .recognizes = IsNpz, .open = OpenNpz},
};

}  // namespace tally
