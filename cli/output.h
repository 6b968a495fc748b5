#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/files.h"

// What commands write for the user: standard output, and the files that are named to them.
namespace tally {

// Fails if anything that was printed so far has been lost.
absl::Status FlushOutput();

// Refuses a name that ends in one of `others`, which promise another format than the file gets.
absl::Status CheckOutputName(const Path& path, std::string_view format,
                             absl::Span<const std::string_view> others);

// Refuses a folder, a device or a pipe, which the file would replace.
absl::StatusOr<PendingFile> CreateOutput(const Path& path);

}  // namespace tally
