#include "data/array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "common/errors.h"
#include "data/cache.h"

namespace tally {
namespace {

template <typename Element>
void Convert(const char* bytes, bool big_endian, int64_t count, float* values) {
  for (int64_t i = 0; i < count; ++i) {
    std::array<char, sizeof(Element)> element{};
    std::memcpy(element.data(), bytes + i * sizeof(Element), sizeof(Element));
    if (big_endian) std::ranges::reverse(element);
    values[i] = static_cast<float>(std::bit_cast<Element>(element));
  }
}

using Converter = decltype(&Convert<float>);

// The one of these that is `bytes` wide.
template <typename... Elements>
Converter OfWidth(int bytes) {
  Converter found = nullptr;
  ((found = sizeof(Elements) == static_cast<size_t>(bytes) ? &Convert<Elements> : found), ...);
  return found;
}

Converter ConverterFor(ElementType type) {
  if (type.kind == ElementType::Kind::kFloat) return OfWidth<float, double>(type.bytes);
  if (type.kind == ElementType::Kind::kSigned) {
    return OfWidth<int8_t, int16_t, int32_t, int64_t>(type.bytes);
  }
  return OfWidth<uint8_t, uint16_t, uint32_t, uint64_t>(type.bytes);
}

}  // namespace

absl::StatusOr<Array> Array::Open(const Path& path) {
  ASSIGN_OR_RETURN(MappedFile file, MapUnpacked(path));
  absl::StatusOr<ArrayHeader> header = ParseArrayHeader(file.bytes());
  if (!header.ok()) return Prefixed(path.string(), header.status());
  return Array(path, std::move(file), *std::move(header));
}

Array::Array(Path path, MappedFile file, ArrayHeader header)
    : path_(std::move(path)),
      file_(std::move(file)),
      header_(std::move(header)),
      row_size_(Elements(shape()) / rows()) {}

std::string_view Array::RowBytes(int64_t row) const {
  const int64_t bytes = row_size_ * header_.type.bytes;
  return file_.bytes().substr(header_.data_offset + row * bytes, bytes);
}

void Array::ReadRow(int64_t row, float* values) const {
  ConverterFor(header_.type)(RowBytes(row).data(), header_.type.big_endian, row_size_, values);
}

}  // namespace tally
