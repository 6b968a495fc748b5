#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "common/base/errors.h"
#include "data/image/exif.h"
#include "data/image/image_formats.h"

namespace tally {

bool IsWebp(std::string_view file) {
  return file.starts_with("RIFF") && file.size() >= 12 && file.substr(8, 4) == "WEBP";
}

absl::StatusOr<StoredImage> DecodeWebp(std::string_view file) {
  static constexpr int64_t kChannels = 4;
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> parts(WebPDemux(&data),
                                                                       WebPDemuxDelete);
  WebPIterator frame;
  if (!parts || WebPDemuxGetFrame(parts.get(), 1, &frame) == 0)
    return InputError("it is truncated or damaged");
  const int64_t height = WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_HEIGHT);
  const int64_t width = WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_WIDTH);
  if (height * width > kMaxPixels) return InputError(kTooManyPixels);
  int rows = 0;
  int columns = 0;
  const std::unique_ptr<uint8_t, decltype(&WebPFree)> pixels(
      WebPDecodeRGBA(frame.fragment.bytes, frame.fragment.size, &columns, &rows), WebPFree);
  if (!pixels || frame.y_offset + rows > height || frame.x_offset + columns > width)
    return InputError("it is damaged");

  // A frame of an animation may leave part of the canvas transparent.
  StoredImage image;
  image.picture.Resize(height, width, kChannels);
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(pixels.get() + row * columns * kChannels, columns * kChannels,
                image.picture.At(frame.y_offset + row, frame.x_offset));
  }
  if (WebPChunkIterator exif; WebPDemuxGetChunk(parts.get(), "EXIF", 1, &exif) != 0) {
    image.orientation =
        ExifOrientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  }
  return image;
}

}  // namespace tally
