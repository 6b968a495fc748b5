#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <string>
#include <utility>

#include "common/base/errors.h"
#include "data/image/exif.h"
#include "data/image/image_formats.h"

// jpeglib.h needs <cstdio> before it.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
#include <png.h>
// clang-format on

namespace tally {
namespace {

constexpr std::string_view kJpegMagic = "\xff\xd8\xff";
constexpr std::string_view kPngMagic = "\x89PNG\r\n\x1a\n";
constexpr int64_t kMaxPixelsPerByte = int64_t{8} * 1032;  // One bit each, deflated.

// The libraries report errors with longjmp. So what changes meanwhile lives here, outside the
// functions that call setjmp, and those hold nothing that has a destructor.
struct Decoding {
  std::string_view file;
  StoredImage image;
  std::string error;
  std::jmp_buf on_error;

  [[noreturn]] void Fail(const char* cause) {
    error = cause;
    std::longjmp(on_error, 1);
  }

  void CheckSize(int64_t pixels, size_t file_bytes) {
    if (pixels > kMaxPixels) Fail(kTooManyPixels);
    if (pixels / kMaxPixelsPerByte > static_cast<int64_t>(file_bytes)) Fail("it is truncated");
  }

  absl::StatusOr<StoredImage> Result() && {
    if (!error.empty()) return InputError(error);
    return std::move(image);
  }
};

void OnJpegError(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> cause{};
  jpeg->err->format_message(jpeg, cause.data());
  static_cast<Decoding*>(jpeg->client_data)->Fail(cause.data());
}

// libjpeg would only warn, and make up the rest of the image.
void OnJpegMessage(j_common_ptr jpeg, int /*level*/) {
  const int code = jpeg->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER) OnJpegError(jpeg);
}

void RunJpeg(jpeg_decompress_struct& jpeg, Decoding& decoding) {
  if (setjmp(decoding.on_error) != 0) return;
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(decoding.file.data()), decoding.file.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  decoding.CheckSize(int64_t{jpeg.image_height} * jpeg.image_width, decoding.file.size());
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with("Exif")) decoding.image.orientation = ExifOrientation(data);
  }
  jpeg_start_decompress(&jpeg);
  decoding.image.is_cmyk = jpeg.out_color_space == JCS_CMYK;
  if (jpeg.output_components > 4) decoding.Fail("it has too many channels");
  decoding.image.picture.Resize(jpeg.output_height, jpeg.output_width, jpeg.output_components);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* row = decoding.image.picture.At(jpeg.output_scanline, 0);
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
}

void FeedPng(png_structp png, png_bytep to, size_t count) {
  Decoding& decoding = *static_cast<Decoding*>(png_get_io_ptr(png));
  if (count > decoding.file.size()) decoding.Fail("it is truncated");
  std::memcpy(to, decoding.file.data(), count);
  decoding.file.remove_prefix(count);
}

void RunPng(png_structp png, png_infop facts, Decoding& decoding) {
  if (setjmp(decoding.on_error) != 0) return;
  png_set_read_fn(png, &decoding, FeedPng);
  png_read_info(png, facts);
  const int64_t height = png_get_image_height(png, facts);
  const int64_t width = png_get_image_width(png, facts);
  decoding.CheckSize(height * width, decoding.file.size());
  png_set_expand(png);
  png_set_scale_16(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, facts);
  decoding.image.picture.Resize(height, width, png_get_channels(png, facts));
  for (int64_t row = 0; row < passes * height; ++row) {
    png_read_row(png, decoding.image.picture.At(row % height, 0), nullptr);
  }
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png, facts, &size, &exif) != 0) {
    decoding.image.orientation = ExifOrientation({reinterpret_cast<const char*>(exif), size});
  }
}

}  // namespace

bool IsJpeg(std::string_view file) { return file.starts_with(kJpegMagic); }

absl::StatusOr<StoredImage> DecodeJpeg(std::string_view file) {
  Decoding decoding{file};
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors), .client_data = &decoding};
  errors.error_exit = OnJpegError;
  errors.emit_message = OnJpegMessage;
  RunJpeg(jpeg, decoding);
  jpeg_destroy_decompress(&jpeg);
  return std::move(decoding).Result();
}

bool IsPng(std::string_view file) { return file.starts_with(kPngMagic); }

absl::StatusOr<StoredImage> DecodePng(std::string_view file) {
  Decoding decoding{file};
  const auto fail = [](png_structp png, png_const_charp cause) {
    static_cast<Decoding*>(png_get_error_ptr(png))->Fail(cause);
  };
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoding, fail,
                                           [](png_structp, png_const_charp) {});
  png_infop facts = png_create_info_struct(png);
  RunPng(png, facts, decoding);
  png_destroy_read_struct(&png, &facts, nullptr);
  return std::move(decoding).Result();
}

}  // namespace tally
