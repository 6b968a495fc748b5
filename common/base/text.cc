#include "common/base/text.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "utf8_validity.h"

namespace tally {

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(Grouped(count), " ", noun, count == 1 ? "" : "s");
}

std::string ShapeText(absl::Span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string Bytes(int64_t bytes) {
  static constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 1, size, kUnits[unit]);
}

std::string Grouped(int64_t number) {
  std::string text = absl::StrCat(number);
  const int64_t first_digit = number < 0 ? 1 : 0;
  for (int64_t at = std::ssize(text) - 3; at > first_digit; at -= 3) text.insert(at, ",");
  return text;
}

std::string Some(absl::Span<const std::string> names) {
  static constexpr size_t kMost = 6;
  if (names.size() <= kMost) return absl::StrJoin(names, ", ");
  return absl::StrCat(absl::StrJoin(names.first(kMost - 2), ", "), ", ... ", names.back());
}

std::string Quoted(std::string_view text) {
  static constexpr size_t kLongest = 60;
  return absl::StrCat("'", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...'" : "'");
}

std::string Printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(safe, absl::ascii_iscntrl, '?');
  for (size_t at = 0; (at += utf8_range::SpanStructurallyValid(std::string_view(safe).substr(at))) <
                      safe.size();) {
    safe[at] = '?';
  }
  return safe;
}

std::string PrintableLines(std::string_view text) {
  const std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  return absl::StrJoin(lines, "\n  ",
                       [](std::string* out, std::string_view line) { *out += Printable(line); });
}

}  // namespace tally
