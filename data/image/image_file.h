#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "data/image/picture.h"

namespace tally {

// Whether the bytes begin as a JPEG, PNG, BMP, TIFF, WebP, PPM, PGM or PBM file does.
bool IsImageFile(std::string_view file);

// Decodes such a file, as it would be shown on white, to fill `shape`: [channels, height,
// width], with 1 channel or 3. It keeps its proportions, and loses what then lies outside.
absl::StatusOr<Picture<uint8_t>> ReadImage(std::string_view file, const Shape& shape);

}  // namespace tally
