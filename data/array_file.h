#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "data/array.h"
#include "data/files/mapped_file.h"

// Opens arrays in any format of data/array_formats.h.
namespace tally {

// A file of one array, gzipped or not.
absl::StatusOr<Array> OpenArrayFile(const Path& path);

// One of the arrays of an archive, such as an NPZ file. An empty name means the only one.
absl::StatusOr<Array> OpenInArchive(const Path& path, std::string_view name);

// Either, as the contents tell. `file` is what MapUnpacked made of `path`.
absl::StatusOr<Array> OpenAnyArray(const Path& path, const MappedFile& file, std::string_view name);

}  // namespace tally
