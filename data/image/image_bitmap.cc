#include <leptonica/allheaders.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/call_once.h"
#include "absl/strings/ascii.h"
#include "common/base/errors.h"
#include "data/image/image_formats.h"

namespace tally {
namespace {

using namespace std::string_view_literals;

struct PixDestroyer {
  void operator()(PIX* pix) const { pixDestroy(&pix); }
};
using OwnedPix = std::unique_ptr<PIX, PixDestroyer>;

// `kinds` are the digits that may follow the P.
bool IsPnm(std::string_view file, std::string_view kinds) {
  return file.size() >= 3 && file[0] == 'P' && kinds.find(file[1]) != std::string_view::npos &&
         absl::ascii_isspace(file[2]);
}

// The start of a BMP file.
struct [[gnu::packed]] BmpHeader {
  std::array<char, 2> magic;
  uint32_t file_bytes, reserved, pixels_at;
  uint32_t header_bytes;  // From here on.
  int32_t width, height;
  uint16_t planes, bits;
  uint32_t compression, pixel_bytes;
  std::array<char, 16> rest;
};

// Leptonica refuses what Photoshop, GIMP and macOS put around the pixels: padding, longer headers,
// colour profiles, and masks that spell out the usual order of colours. This leaves them out.
std::optional<std::string> PlainBmp(std::string_view file) {
  static constexpr uint32_t kHasMasks = 3;
  static constexpr std::string_view kUsualMasks = "\0\0\xff\0\0\xff\0\0\xff\0\0\0"sv;
  static constexpr size_t kBefore = offsetof(BmpHeader, header_bytes);
  BmpHeader header{};
  if (file.copy(reinterpret_cast<char*>(&header), sizeof header) < sizeof header) return {};
  const size_t palette_at = kBefore + header.header_bytes;
  // It would take 16 bits of colour for grey.
  if (header.bits == 16 || header.bits > 32 || palette_at < sizeof header ||
      palette_at > header.pixels_at || header.pixels_at > file.size()) {
    return {};
  }
  if (header.compression == kHasMasks && file.substr(sizeof header).starts_with(kUsualMasks))
    header.compression = 0;
  const std::string_view palette =
      file.substr(palette_at, header.bits <= 8 ? header.pixels_at - palette_at : 0);
  const uint64_t row_bytes = (std::llabs(header.width) * header.bits + 31) / 32 * 4;
  const std::string_view pixels =
      file.substr(header.pixels_at, row_bytes * std::llabs(header.height));
  header.header_bytes = sizeof header - kBefore;
  header.pixels_at = sizeof header + palette.size();
  header.pixel_bytes = 0;
  return absl::StrCat(std::string_view(reinterpret_cast<char*>(&header), sizeof header), palette,
                      pixels);
}

OwnedPix ReadBmp(std::string_view file) {
  const std::optional<std::string> plain = PlainBmp(file);
  if (!plain) return nullptr;
  return OwnedPix(pixReadMemBmp(reinterpret_cast<const l_uint8*>(plain->data()), plain->size()));
}

OwnedPix ReadPnm(std::string_view file) {
  const auto* bytes = reinterpret_cast<const l_uint8*>(file.data());
  // Leptonica would take the memory for any size that the header claims.
  int width = 0;
  int height = 0;
  readHeaderMemPnm(bytes, file.size(), &width, &height, nullptr, nullptr, nullptr, nullptr);
  if (int64_t{height} * width / 8 > std::ssize(file)) return nullptr;
  OwnedPix pix(pixReadMemPnm(bytes, file.size()));
  // It reads the two bytes of a binary grey in the wrong order.
  if (pix && file[1] == '5' && pixGetDepth(pix.get()) == 16)
    pix.reset(pixConvert16To8(pix.get(), L_LS_BYTE));
  return pix;
}

}  // namespace

// The zeros are the upper bytes of its header's length.
bool IsBmp(std::string_view file) {
  return file.starts_with("BM") && file.size() >= 18 && file.substr(15, 3) == "\0\0\0"sv;
}

bool IsPpm(std::string_view file) { return IsPnm(file, "36"); }

bool IsPgm(std::string_view file) { return IsPnm(file, "1245"); }

absl::StatusOr<StoredImage> DecodeBitmap(std::string_view file) {
  static absl::once_flag silenced;
  absl::call_once(silenced, [] { leptSetStderrHandler([](const char* /*message*/) {}); });
  const OwnedPix stored = IsBmp(file) ? ReadBmp(file) : ReadPnm(file);
  if (!stored) return InputError("it is damaged, or of a rare kind; save it as PNG");
  const int height = pixGetHeight(stored.get());
  const int width = pixGetWidth(stored.get());
  if (int64_t{height} * width > kMaxPixels) return InputError(kTooManyPixels);
  const OwnedPix colours(pixConvertTo32(stored.get()));
  if (!colours) return InputError("it is damaged");
  int has_colour = pixGetDepth(stored.get()) > 16 ? 1 : 0;
  if (PIXCMAP* palette = pixGetColormap(stored.get())) pixcmapHasColor(palette, &has_colour);

  // The fourth byte of a BMP's pixel is more often padding than alpha.
  StoredImage image;
  image.picture.Resize(height, width, has_colour != 0 ? 3 : 1);
  const l_uint32* pixels = pixGetData(colours.get());
  for (int64_t i = 0; i < std::ssize(image.picture.values); ++i) {
    const int64_t channels = image.picture.channels;
    image.picture.values[i] = pixels[i / channels] >> (24 - 8 * (i % channels));
  }
  return image;
}

}  // namespace tally
