#include "data/image/image_file.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "data/image/exif.h"
#include "data/image/image_formats.h"
#include "data/image/stored_image.h"

namespace tally {
namespace {

// Null if there is none.
const ImageFormat* FormatOf(std::string_view file) {
  for (const ImageFormat& format : kImageFormats) {
    if (format.recognizes(file)) return &format;
  }
  return nullptr;
}

// Leaves grey or RGB.
void DropExtraChannel(Picture<uint8_t>& picture, bool is_cmyk) {
  if (picture.channels % 2 == 1) return;
  const int64_t colours = picture.channels - 1;
  for (int64_t pixel = 0; pixel < picture.height * picture.width; ++pixel) {
    // Alpha, or black. JPEG files store their inks inverted.
    const int extra = picture.values[pixel * picture.channels + colours];
    for (int64_t c = 0; c < colours; ++c) {
      const int value = picture.values[pixel * picture.channels + c];
      picture.values[pixel * colours + c] =
          (value * extra + 127) / 255 + (is_cmyk ? 0 : 255 - extra);
    }
  }
  picture.Resize(picture.height, picture.width, colours);
}

Picture<float> Fit(const Picture<uint8_t>& picture, int64_t height, int64_t width) {
  const Box whole{0, 0, static_cast<double>(picture.height), static_cast<double>(picture.width)};
  const double ratio = static_cast<double>(width) / static_cast<double>(height);
  Box box{0, 0, std::min(whole.height, whole.width / ratio),
          std::min(whole.width, whole.height * ratio)};
  box.top = (whole.height - box.height) / 2;
  box.left = (whole.width - box.width) / 2;
  Picture<float> fitted;
  fitted.Resize(height, width, picture.channels);
  Resample(picture, box, fitted);
  return fitted;
}

}  // namespace

bool IsImageFile(std::string_view file) { return FormatOf(file) != nullptr; }

std::string ImageFormatNames() {
  std::string names;
  for (const ImageFormat& format : kImageFormats) {
    const bool is_last = &format == &kImageFormats.back();
    absl::StrAppend(&names, names.empty() ? "" : (is_last ? " or " : ", "), format.name);
  }
  return names;
}

absl::StatusOr<Picture<uint8_t>> ReadImage(std::string_view file, const Shape& shape) {
  const ImageFormat* format = FormatOf(file);
  if (format == nullptr) return InputError("not an image");
  ASSIGN_OR_RETURN(StoredImage stored, format->decode(file));
  DropExtraChannel(stored.picture, stored.is_cmyk);
  const Picture<float> fitted =
      Fit(TurnUpright(std::move(stored.picture), stored.orientation), shape[1], shape[2]);

  Picture<uint8_t> image;
  image.Resize(shape[1], shape[2], shape[0]);
  for (int64_t i = 0; i < std::ssize(image.values); ++i) {
    const float* pixel = &fitted.values[i / image.channels * fitted.channels];
    const float value = fitted.channels > image.channels ? Luma(pixel) : pixel[i % fitted.channels];
    image.values[i] = static_cast<uint8_t>(std::lround(value));
  }
  return image;
}

}  // namespace tally
