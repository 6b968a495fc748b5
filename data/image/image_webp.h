#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "data/image/stored_image.h"

namespace tally {

// Whether the bytes begin as a WebP file does.
bool IsWebp(std::string_view file);

// Its first frame.
absl::StatusOr<StoredImage> DecodeWebp(std::string_view file);

}  // namespace tally
