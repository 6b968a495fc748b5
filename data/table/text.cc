#include "data/table/text.h"

#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "utf8_validity.h"

namespace tally {
namespace {

// ICU's guesses among the 8-bit encodings rest on prose, which tables lack, so they do not count.
std::string Detect(std::string_view file, const std::string& legacy) {
  static constexpr size_t kSampleBytes = size_t{1} << 20;
  static constexpr int kConfidenceInAnything = 15;  // It gives so much without any evidence.
  // Plain ASCII tells it nothing, so the sample starts where that ends, at a whole code unit.
  const size_t plain =
      std::ranges::find_if(file, [](char c) { return c == 0 || !absl::ascii_isascii(c); }) -
      file.begin();
  if (plain == file.size()) return "UTF-8";
  const std::string_view sample = file.substr(plain / 4 * 4, kSampleBytes);
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), sample.data(), sample.size(), &status);
  int32_t count = 0;
  const UCharsetMatch** matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  for (int32_t i = 0; i < count; ++i) {
    std::string name = ucsdet_getName(matches[i], &status);
    if (name.starts_with("UTF-") &&
        ucsdet_getConfidence(matches[i], &status) > kConfidenceInAnything) {
      return name;
    }
  }
  return legacy;
}

absl::Status NotText(std::string_view before, std::string_view encoding) {
  int64_t line = 1;
  for (char last = 0; const char c : before) {
    if (c == '\r' || (c == '\n' && last != '\r')) ++line;
    last = c;
  }
  return InputError("line ", line, " is not text in ", encoding,
                    "; repair it, or name the file's encoding, with 'encoding: NAME' beside "
                    "'table', or --encoding");
}

// A file that has more UTF-8 than stray bytes is damaged, and no other encoding reads it right.
absl::Status RefuseDamagedUtf8(std::string_view file) {
  int64_t stray = 0;
  for (size_t at = 0; (at += utf8_range::SpanStructurallyValid(file.substr(at))) < file.size();
       ++at)
    ++stray;
  const int64_t whole = std::ssize(file) - std::ranges::count_if(file, absl::ascii_isascii) - stray;
  if (stray == 0 || whole <= stray) return absl::OkStatus();
  return NotText(file.substr(0, utf8_range::SpanStructurallyValid(file)), "UTF-8");
}

absl::StatusOr<std::string> ToUtf8(std::string_view file, UConverter& converter,
                                   std::string_view encoding) {
  static constexpr size_t kBlock = size_t{1} << 14;
  UErrorCode status = U_ZERO_ERROR;
  ucnv_setToUCallBack(&converter, UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  const icu::LocalUConverterPointer utf8(ucnv_open("UTF-8", &status));
  std::array<UChar, kBlock> pivot{};
  UChar* pivot_from = pivot.data();
  UChar* pivot_to = pivot.data();
  std::array<char, kBlock> block{};
  std::string text;
  for (const char* from = file.data(); from != file.end() || status == U_BUFFER_OVERFLOW_ERROR;) {
    status = U_ZERO_ERROR;
    // ICU takes less than 2 GiB at once.
    const char* end = from + std::min(file.end() - from, std::ptrdiff_t{1} << 30);
    char* to = block.data();
    ucnv_convertEx(utf8.getAlias(), &converter, &to, block.end(), &from, end, pivot.data(),
                   &pivot_from, &pivot_to, pivot.end(), /*reset=*/false,
                   /*flush=*/end == file.end(), &status);
    text.append(block.data(), to);
    if (U_FAILURE(status) && status != U_BUFFER_OVERFLOW_ERROR) {
      // What it has read last is still in the pivot.
      for (const UChar* unit = pivot_from; unit < pivot_to; ++unit)
        text += *unit < 128 ? static_cast<char>(*unit) : '?';
      return NotText(text, encoding);
    }
  }
  return text;
}

}  // namespace

absl::StatusOr<Text> DecodeText(std::string_view file, const std::string& encoding,
                                const std::string& legacy) {
  Text text{.utf8 = file, .origin = encoding};
  if (encoding.empty()) text.origin = Detect(file, legacy.empty() ? "windows-1252" : legacy);
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUConverterPointer converter(ucnv_open(text.origin.c_str(), &status));
  if (U_FAILURE(status)) {
    return InputError("there is no encoding ", Quoted(text.origin),
                      "; give a name such as utf-8, windows-1251, macintosh or shift_jis");
  }
  if (encoding.empty() && !text.origin.starts_with("UTF-"))
    RETURN_IF_ERROR(RefuseDamagedUtf8(file));
  if (ucnv_getType(converter.getAlias()) != UCNV_UTF8) {
    ASSIGN_OR_RETURN(std::string converted, ToUtf8(file, *converter, text.origin));
    text.converted = std::make_shared<const std::string>(std::move(converted));
    text.utf8 = *text.converted;
  }
  while (absl::ConsumePrefix(&text.utf8, "\ufeff")) {
  }
  absl::ConsumeSuffix(&text.utf8, "\x1a");  // How DOS ends a file.
  size_t good = std::min(utf8_range::SpanStructurallyValid(text.utf8), text.utf8.find('\0'));
  // ICU makes control characters of the bytes that Windows-1252 lacks.
  if (encoding.empty() && text.origin == "windows-1252") {
    for (const char* control : {"\u0081", "\u008d", "\u008f", "\u0090", "\u009d"})
      good = std::min(good, text.utf8.find(control));
  }
  if (good < text.utf8.size()) return NotText(text.utf8.substr(0, good), text.origin);
  return text;
}

}  // namespace tally
