#pragma once

#include <cstdint>

#include "data/image/picture.h"

namespace tally {

// An image as its file has it.
struct StoredImage {
  Picture<uint8_t> picture;  // Grey, RGB, or either with a further channel: alpha, or black.
  bool is_cmyk = false;
  int orientation = 1;  // As in EXIF.
};

constexpr int64_t kMaxPixels = int64_t{1} << 28;
constexpr const char* kTooManyPixels = "it passes the limit of 2^28 pixels";

}  // namespace tally
