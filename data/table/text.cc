#include "data/table/text.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/strip.h"
#include "common/errors.h"
#include "utf8_validity.h"

namespace tally {
namespace {

using namespace std::string_view_literals;

// Each mark comes before any that it starts with.
constexpr std::array<std::pair<std::string_view, const char*>, 5> kMarks = {{
    {"\xef\xbb\xbf"sv, "UTF-8"},
    {"\xff\xfe\0\0"sv, "UTF-32LE"},
    {"\0\0\xfe\xff"sv, "UTF-32BE"},
    {"\xff\xfe"sv, "UTF-16LE"},
    {"\xfe\xff"sv, "UTF-16BE"},
}};

// Removes any mark.
const char* TakeEncoding(std::string_view& file) {
  for (const auto& [mark, encoding] : kMarks) {
    if (absl::ConsumePrefix(&file, mark)) return encoding;
  }
  // Digits and separators have a zero for their upper half.
  const std::string_view start = file.substr(0, 4096);
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0' ? 1 : 0;
  if (zeros[0] + zeros[1] > start.size() / 8) return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
  return utf8_range::IsStructurallyValid(file) ? "UTF-8" : "WINDOWS-1252";
}

absl::Status NotText(std::string_view before, std::string_view encoding) {
  return InputError("line ", std::ranges::count(before, '\n') + 1, " is not text in ", encoding,
                    "; save the table as CSV in UTF-8");
}

absl::StatusOr<std::string> ToUtf8(std::string_view file, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return absl::InternalError("iconv does not start");
  const absl::Cleanup close = [&] { iconv_close(converter); };
  std::string text;
  char* from = const_cast<char*>(file.data());
  std::array<char, 1 << 14> block{};
  for (size_t left = file.size(); left > 0;) {
    char* to = block.data();
    size_t room = block.size();
    const bool stuck = iconv(converter, &from, &left, &to, &room) == SIZE_MAX && errno != E2BIG;
    text.append(block.data(), to);
    if (stuck) return NotText(text, encoding);
  }
  return text;
}

}  // namespace

absl::StatusOr<Text> DecodeText(std::string_view file) {
  for (const std::string_view magic : {"PK\x03\x04"sv, "\xd0\xcf\x11\xe0"sv, "PAR1\x15"sv}) {
    if (file.starts_with(magic)) {
      return InputError("this is a workbook, an archive or a Parquet file; save the table as CSV");
    }
  }
  const char* encoding = TakeEncoding(file);
  Text text{.utf8 = file, .encoding = encoding};
  if (text.encoding != "UTF-8") {
    ASSIGN_OR_RETURN(std::string converted, ToUtf8(file, encoding));
    text.converted = std::make_shared<const std::string>(std::move(converted));
    text.utf8 = *text.converted;
  }
  while (absl::ConsumePrefix(&text.utf8, kMarks[0].first)) {
  }
  absl::ConsumeSuffix(&text.utf8, "\x1a");  // How DOS ends a file.
  const size_t good = std::min(utf8_range::SpanStructurallyValid(text.utf8), text.utf8.find('\0'));
  if (good < text.utf8.size()) return NotText(text.utf8.substr(0, good), encoding);
  return text;
}

}  // namespace tally
