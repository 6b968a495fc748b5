#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/files.h"
#include "data/image/picture.h"
#include "data/source.h"

namespace tally {

// The files under a folder, at any depth, in order of name. Hidden ones are left out.
absl::StatusOr<std::vector<Path>> ListFiles(const Path& folder);

// Decodes files on all cores, and visits them in order, by index. Returns notes on those that it
// has skipped as stray or damaged.
absl::StatusOr<std::vector<std::string>> ForEachImage(
    absl::Span<const Path> files, const Shape& shape,
    absl::FunctionRef<absl::Status(size_t, const Picture<uint8_t>&)> visit);

// Takes a folder that has a folder of images for each class. Classes are numbered in order of name,
// unless `classes` gives them.
absl::StatusOr<Source> OpenImageFolder(const Path& folder, const Shape& shape,
                                       std::vector<std::string> classes = {});

}  // namespace tally
