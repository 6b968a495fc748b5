#include "data/image/exif.h"

#include <algorithm>

#include "absl/strings/strip.h"

namespace tally {

int ExifOrientation(std::string_view exif) {
  static constexpr uint64_t kTag = 0x112;
  static constexpr uint64_t kEntryBytes = 12;
  absl::ConsumePrefix(&exif, std::string_view("Exif\0\0", 6));
  const bool big_endian = exif.starts_with("MM");
  // 0 beyond the end.
  const auto number = [&](uint64_t at, uint64_t bytes) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < bytes && at + bytes <= exif.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(exif[at + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    const uint64_t value = number(entry + 8, 2);
    if (number(entry, 2) == kTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Picture<uint8_t> TurnUpright(Picture<uint8_t> stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposes = orientation >= 5;
  const bool flips_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation >= 7;
  Picture<uint8_t> upright;
  upright.Resize(transposes ? stored.width : stored.height,
                 transposes ? stored.height : stored.width, stored.channels);
  for (int64_t row = 0; row < stored.height; ++row) {
    for (int64_t column = 0; column < stored.width; ++column) {
      const int64_t y = flips_rows ? stored.height - 1 - row : row;
      const int64_t x = flips_columns ? stored.width - 1 - column : column;
      std::copy_n(stored.At(row, column), stored.channels,
                  transposes ? upright.At(x, y) : upright.At(y, x));
    }
  }
  return upright;
}

}  // namespace tally
