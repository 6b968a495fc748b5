#pragma once

#include <array>
#include <string_view>

#include "absl/status/statusor.h"
#include "data/image/stored_image.h"

// The formats of image files, for training and for `tally predict`. To add one, write its functions
// in a source file of this folder, declare them here, give them a row of kImageFormats, and add the
// file to `image_file` in BUILD.
namespace tally {

struct ImageFormat {
  std::string_view name;  // For messages.
  // Whether the bytes begin as its files do.
  bool (*recognizes)(std::string_view file);
  // Gives the first page or frame. Thread-safe. An error is an InputError with only the cause, such
  // as kTooManyPixels.
  absl::StatusOr<StoredImage> (*decode)(std::string_view file);
};

bool IsJpeg(std::string_view file);
absl::StatusOr<StoredImage> DecodeJpeg(std::string_view file);

bool IsPng(std::string_view file);
absl::StatusOr<StoredImage> DecodePng(std::string_view file);

bool IsBmp(std::string_view file);
bool IsPpm(std::string_view file);
bool IsPgm(std::string_view file);  // Or PBM.
absl::StatusOr<StoredImage> DecodeBitmap(std::string_view file);

bool IsTiff(std::string_view file);
absl::StatusOr<StoredImage> DecodeTiff(std::string_view file);

bool IsWebp(std::string_view file);
absl::StatusOr<StoredImage> DecodeWebp(std::string_view file);

inline constexpr std::array kImageFormats = {
    ImageFormat{"JPEG", IsJpeg, DecodeJpeg},  //
    ImageFormat{"PNG", IsPng, DecodePng},     //
    ImageFormat{"BMP", IsBmp, DecodeBitmap},  //
    ImageFormat{"TIFF", IsTiff, DecodeTiff},  //
    ImageFormat{"WebP", IsWebp, DecodeWebp},  //
    ImageFormat{"PPM", IsPpm, DecodeBitmap},  //
    ImageFormat{"PGM", IsPgm, DecodeBitmap},  //
};

}  // namespace tally
