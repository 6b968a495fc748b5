#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "common/base/errors.h"
#include "data/image/image_formats.h"

namespace tally {
namespace {

using namespace std::string_view_literals;

// What libtiff takes for a file.
struct Stream {
  std::string_view bytes;
  uint64_t at = 0;
  std::string error = "it is damaged";  // The latest.

  static Stream& Of(void* handle) { return *static_cast<Stream*>(handle); }

  static tmsize_t Read(thandle_t handle, void* to, tmsize_t count) {
    Stream& self = Of(handle);
    if (self.at >= self.bytes.size()) return 0;
    const size_t read = self.bytes.copy(static_cast<char*>(to), count, self.at);
    self.at += read;
    return static_cast<tmsize_t>(read);
  }
  static toff_t Size(thandle_t handle) { return Of(handle).bytes.size(); }
  static toff_t Seek(thandle_t handle, toff_t offset, int from) {
    Stream& self = Of(handle);
    return self.at = offset + (from == SEEK_SET ? 0 : from == SEEK_CUR ? self.at : Size(handle));
  }
  static int OnError(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format,
                     va_list values) {
    std::array<char, 200> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    Of(handle).error = text.data();
    return 1;
  }
};

std::unique_ptr<TIFF, decltype(&TIFFClose)> Open(Stream& stream) {
  TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
  const absl::Cleanup free = [&] { TIFFOpenOptionsFree(options); };
  TIFFOpenOptionsSetErrorHandlerExtR(options, Stream::OnError, &stream);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options, [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  TIFFOpenOptionsSetMaxSingleMemAlloc(options, 4 * kMaxPixels);
  return {TIFFClientOpenExt(
              "TIFF", "rm", &stream, Stream::Read, Stream::Read, Stream::Seek,
              [](thandle_t) { return 0; }, Stream::Size, nullptr, nullptr, options),
          TIFFClose};
}

void Unpack(const TIFFRGBAImage& reader, const uint32_t* pixels, Picture<uint8_t>& picture) {
  const bool is_grey = reader.photometric <= PHOTOMETRIC_MINISBLACK;
  // libtiff multiplies colours by their alpha, but not greys.
  const bool keeps_alpha = is_grey && reader.alpha == EXTRASAMPLE_UNASSALPHA;
  picture.Resize(reader.height, reader.width, is_grey ? (keeps_alpha ? 2 : 1) : 3);
  for (int64_t i = 0; i < picture.height * picture.width; ++i) {
    const uint32_t white = keeps_alpha ? 0 : 255 - TIFFGetA(pixels[i]);
    uint8_t* values = &picture.values[i * picture.channels];
    for (int64_t c = 0; c < picture.channels; ++c)
      values[c] = std::min((pixels[i] >> (8 * c) & 255) + white, 255U);
    if (keeps_alpha) values[1] = TIFFGetA(pixels[i]);
  }
}

}  // namespace

bool IsTiff(std::string_view file) {
  const std::string_view magic = file.substr(0, 4);
  return magic == "II*\0"sv || magic == "MM\0*"sv || magic == "II+\0"sv || magic == "MM\0+"sv;
}

absl::StatusOr<StoredImage> DecodeTiff(std::string_view file) {
  Stream stream{file};
  const auto tiff = Open(stream);
  if (!tiff) return InputError(stream.error);
  TIFFRGBAImage reader{};
  std::array<char, 1024> cause{};
  if (TIFFRGBAImageBegin(&reader, tiff.get(), /*stoponerr=*/1, cause.data()) == 0)
    return InputError(cause.data());
  const absl::Cleanup end = [&] { TIFFRGBAImageEnd(&reader); };
  const uint64_t count = uint64_t{reader.height} * reader.width;
  if (count > kMaxPixels) return InputError(kTooManyPixels);

  // libtiff would mirror the image, but not turn it.
  reader.req_orientation = reader.orientation;
  const auto pixels = std::make_unique_for_overwrite<uint32_t[]>(count);
  if (count == 0 || TIFFRGBAImageGet(&reader, pixels.get(), reader.width, reader.height) == 0)
    return InputError(stream.error);
  StoredImage image{.orientation = reader.orientation};
  Unpack(reader, pixels.get(), image.picture);
  return image;
}

}  // namespace tally
