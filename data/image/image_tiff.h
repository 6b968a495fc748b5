#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "data/image/stored_image.h"

namespace tally {

// Whether the bytes begin as a TIFF file does.
bool IsTiff(std::string_view file);

// Its first page.
absl::StatusOr<StoredImage> DecodeTiff(std::string_view file);

}  // namespace tally
