#include "data/array_header.h"

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"

namespace tally {
namespace {

using Kind = ElementType::Kind;

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr int64_t kMaxHeader = 1 << 16;

absl::Status ShortHeader() {
  return InputError("the file is truncated within its header; copy or download it again");
}

int64_t Unsigned(std::string_view bytes, bool big_endian) {
  int64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

std::optional<ElementType> IdxType(std::string_view file) {
  static constexpr std::array<std::pair<char, ElementType>, 6> kTypes = {{
      {0x08, {Kind::kUnsigned, 1, true}},
      {0x09, {Kind::kSigned, 1, true}},
      {0x0B, {Kind::kSigned, 2, true}},
      {0x0C, {Kind::kSigned, 4, true}},
      {0x0D, {Kind::kFloat, 4, true}},
      {0x0E, {Kind::kFloat, 8, true}},
  }};
  if (file.size() < 4 || file[0] != 0 || file[1] != 0) return std::nullopt;
  for (const auto& [code, type] : kTypes) {
    if (file[2] == code) return type;
  }
  return std::nullopt;
}

// Two zero bytes, the type, the rank, and then each extent in 32 big-endian bits.
absl::StatusOr<ArrayHeader> ParseIdx(std::string_view file, ElementType type) {
  ArrayHeader header{type, {}, 4 + 4 * Unsigned(file.substr(3, 1), true)};
  if (std::ssize(file) < header.data_offset) return ShortHeader();
  for (int64_t at = 4; at < header.data_offset; at += 4) {
    header.shape.push_back(Unsigned(file.substr(at, 4), true));
  }
  return header;
}

// The text after 'key': in a Python dict, up to `end`.
std::string_view DictValue(std::string_view dict, std::string_view key, char end) {
  const size_t at = dict.find(absl::StrCat("'", key, "'"));
  if (at == std::string_view::npos || dict.find(':', at) == std::string_view::npos) return {};
  const std::string_view rest =
      absl::StripLeadingAsciiWhitespace(dict.substr(dict.find(':', at) + 1));
  return rest.substr(0, rest.find(end, 1));
}

// `text` is like "'<f4".
absl::StatusOr<ElementType> NpyType(std::string_view text) {
  static constexpr std::array<std::tuple<std::string_view, Kind, int>, 13> kTypes = {{
      {"b1", Kind::kBool, 1},
      {"u1", Kind::kUnsigned, 1},
      {"u2", Kind::kUnsigned, 2},
      {"u4", Kind::kUnsigned, 4},
      {"u8", Kind::kUnsigned, 8},
      {"i1", Kind::kSigned, 1},
      {"i2", Kind::kSigned, 2},
      {"i4", Kind::kSigned, 4},
      {"i8", Kind::kSigned, 8},
      {"f2", Kind::kFloat, 2},
      {"f4", Kind::kFloat, 4},
      {"f8", Kind::kFloat, 8},
      {"f16", Kind::kFloat, 16},
  }};
  for (const auto& [code, kind, bytes] : kTypes) {
    if (text.size() > 2 && text.substr(2) == code) {
      return ElementType{kind, bytes, text[1] == '>'};
    }
  }
  return InputError(
      "the array's type is not one of real numbers; save it with "
      "np.save(path, array.astype('float32'))");
}

// The magic, a version, the header's length, and then the header as a Python dict.
absl::StatusOr<ArrayHeader> ParseNpy(std::string_view file) {
  if (file.size() < 12) return ShortHeader();
  const int64_t length_bytes = file[6] == 1 ? 2 : 4;
  const int64_t length = Unsigned(file.substr(8, length_bytes), false);
  const int64_t data_offset = 8 + length_bytes + length;
  if (std::ssize(file) < data_offset) return ShortHeader();
  if (length > kMaxHeader) return InputError("the NPY header passes the limit of 64 KiB");
  const std::string_view dict = file.substr(8 + length_bytes, length);

  std::string_view extents = DictValue(dict, "shape", ')');
  const std::string_view order = DictValue(dict, "fortran_order", ',');
  const bool fortran = order.starts_with("True");
  const auto damaged = [] { return InputError("the NPY header is damaged; save the array again"); };
  if (!absl::ConsumePrefix(&extents, "(") || (!fortran && !order.starts_with("False"))) {
    return damaged();
  }

  ASSIGN_OR_RETURN(const ElementType type, NpyType(DictValue(dict, "descr", '\'')));
  ArrayHeader header{type, {}, data_offset};
  for (const std::string_view word : absl::StrSplit(extents, ',', absl::SkipWhitespace())) {
    int64_t extent = 0;
    if (!absl::SimpleAtoi(word, &extent) || extent < 0 || header.shape.size() == 64) {
      return damaged();
    }
    header.shape.push_back(extent);
  }
  header.column_major =
      fortran && std::ranges::count_if(header.shape, [](int64_t extent) { return extent > 1; }) > 1;
  return header;
}

absl::StatusOr<ArrayHeader> ParseEither(std::string_view file) {
  if (file.starts_with(kNpyMagic)) return ParseNpy(file);
  if (const std::optional<ElementType> type = IdxType(file)) return ParseIdx(file, *type);
  if (file.empty()) return InputError("the file is empty");
  if (file.starts_with("PK")) {
    return InputError(
        "this is a zip or NPZ archive; give it as {npz: FILE, inputs: NAME, targets: NAME}");
  }
  return InputError(
      "this is not an array file, such as NPY or IDX; save each array with np.save(path, array), "
      "or give a CSV file as 'table'");
}

}  // namespace

bool IsIdxOrNpy(std::string_view file) { return file.starts_with(kNpyMagic) || IdxType(file); }

absl::StatusOr<ArrayHeader> ParseArrayHeader(std::string_view file) {
  ASSIGN_OR_RETURN(ArrayHeader header, ParseEither(file));
  const int64_t needed = Elements({Elements(header.shape), header.type.bytes});
  const int64_t held = std::ssize(file) - header.data_offset;
  if (held != needed) {
    return InputError(
        held < needed ? "the file is truncated" : "the file has more than one array, or is damaged",
        ": shape ", ShapeText(header.shape), " takes ", needed, " bytes, but it holds ", held,
        "; copy or save it again");
  }
  if (header.shape.empty() || needed == 0) {
    return InputError("the array, of shape ", ShapeText(header.shape), ", holds no examples");
  }
  return header;
}

absl::Status CheckArrayFormat(std::string_view bytes, bool is_whole) {
  if (is_whole) return ParseArrayHeader(bytes).status();
  ASSIGN_OR_RETURN(const ArrayHeader header, ParseEither(bytes));
  const int64_t needed = Elements({Elements(header.shape), header.type.bytes});
  if (std::ssize(bytes) - header.data_offset <= needed) return absl::OkStatus();
  return InputError("the file has more than one array, or is damaged: shape ",
                    ShapeText(header.shape), " takes ", needed,
                    " bytes, but it holds more; copy or save it again");
}

}  // namespace tally
