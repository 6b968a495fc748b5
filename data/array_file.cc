#include "data/array_file.h"

#include <algorithm>
#include <ranges>

#include "common/base/errors.h"
#include "data/array_formats.h"
#include "data/files/cache.h"

namespace tally {
namespace {

const ArrayFormat& FormatOf(const Path& path, std::string_view bytes, bool is_archive) {
  for (const ArrayFormat& format : std::views::reverse(kArrayFormats)) {
    if (format.is_archive == is_archive && format.recognizes(path, bytes)) return format;
  }
  return *std::ranges::find(kArrayFormats, is_archive, &ArrayFormat::is_archive);
}

}  // namespace

absl::StatusOr<Array> OpenArrayFile(const Path& path) {
  const auto check = [&](std::string_view bytes, bool is_whole) {
    return FormatOf(path, bytes, /*is_archive=*/false).check(bytes, is_whole);
  };
  ASSIGN_OR_RETURN(const MappedFile file, MapUnpacked(path, check));
  return FormatOf(path, file.bytes(), /*is_archive=*/false).open(path, file, "");
}

absl::StatusOr<Array> OpenInArchive(const Path& path, std::string_view name) {
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  return FormatOf(path, file.bytes(), /*is_archive=*/true).open(path, file, name);
}

absl::StatusOr<Array> OpenAnyArray(const Path& path, const MappedFile& file,
                                   std::string_view name) {
  if (FormatOf(path, file.bytes(), /*is_archive=*/true).recognizes(path, file.bytes())) {
    return OpenInArchive(path, name);
  }
  return FormatOf(path, file.bytes(), /*is_archive=*/false).open(path, file, "");
}

}  // namespace tally
