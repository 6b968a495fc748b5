#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "data/image/stored_image.h"

namespace tally {

// Whether the bytes begin as a BMP, PPM, PGM or PBM file does.
bool IsBitmap(std::string_view file);

absl::StatusOr<StoredImage> DecodeBitmap(std::string_view file);

}  // namespace tally
