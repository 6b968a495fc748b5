#pragma once

#include <cstdint>
#include <string_view>

#include "data/image/picture.h"

namespace tally {

// The orientation, from 1 to 8, in a block of EXIF data. 1, which is upright, if there is none.
int ExifOrientation(std::string_view exif);

Picture<uint8_t> TurnUpright(Picture<uint8_t> stored, int orientation);

}  // namespace tally
