#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/files.h"
#include "data/source.h"

namespace tally {

// What one file holds of CIFAR-10 or CIFAR-100. It points into the file.
struct CifarBatches {
  std::vector<std::string_view> records;  // Each is the labels, and then the image.
  std::vector<std::string> classes;       // Only an archive has their names.
};

// Takes a binary batch, or the tar archive that they are published in: its training batches or its
// test batch. `classes` is 10 or 100.
absl::StatusOr<CifarBatches> ParseCifar(std::string_view file, int classes, bool training);

absl::StatusOr<Source> OpenCifar(absl::Span<const Path> paths, int classes, bool training);

}  // namespace tally
