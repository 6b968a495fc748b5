#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "data/image/picture.h"

namespace tally {

// Whether the bytes begin as a file of data/image/image_formats.h does.
bool IsImageFile(std::string_view file);

// For messages: "JPEG, PNG or BMP".
std::string ImageFormatNames();

// Decodes an image file, as it would be shown on white, to fill `shape`: [channels, height,
// width], with 1 channel or 3. It keeps its proportions, and loses what then lies outside.
absl::StatusOr<Picture<uint8_t>> ReadImage(std::string_view file, const Shape& shape);

}  // namespace tally
