#include "data/array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "common/base/errors.h"
#include "common/base/sha256.h"
#include "data/files/cache.h"
#include "data/files/progress.h"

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
  if (type.kind == ElementType::Kind::kFloat)
    return OfWidth<_Float16, float, double, long double>(type.bytes);
  if (type.kind == ElementType::Kind::kSigned) {
    return OfWidth<int8_t, int16_t, int32_t, int64_t>(type.bytes);
  }
  return OfWidth<uint8_t, uint16_t, uint32_t, uint64_t>(type.bytes);
}

// Rows go in blocks: neighbouring rows share their pages of the source.
absl::Status WriteRowMajor(std::string_view data, const ArrayHeader& header,
                           const PendingFile& target) {
  const Shape& shape = header.shape;
  const int64_t width = header.type.bytes;
  const int64_t row_size = Elements(shape) / shape[0];
  const int64_t block_rows = CeilDiv(int64_t{16} << 20, row_size * width);
  Progress progress("converting from Fortran order", shape[0]);
  std::string block;
  for (int64_t first = 0; first < shape[0]; first += block_rows) {
    progress.Show(first);
    const int64_t rows = std::min(block_rows, shape[0] - first);
    block.resize(rows * row_size * width);
    for (int64_t to = 0; to < row_size; ++to) {
      int64_t from = 0;
      int64_t rest = to;
      for (size_t axis = shape.size(); axis-- > 1; rest /= shape[axis]) {
        from = from * shape[axis] + rest % shape[axis];
      }
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(&block[(row * row_size + to) * width],
                    &data[(from * shape[0] + first + row) * width], width);
      }
    }
    RETURN_IF_ERROR(target.Write(block));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Array> Array::Parse(Path name, MappedFile file) {
  absl::StatusOr<ArrayHeader> header = ParseArrayHeader(file.bytes());
  if (!header.ok()) return Prefixed(name.string(), header.status());
  if (header->column_major) {
    const auto turn = [&](const PendingFile& target) {
      RETURN_IF_ERROR(WriteRowMajor(file.bytes().substr(header->data_offset), *header, target));
      return file.CheckUnchanged();
    };
    ASSIGN_OR_RETURN(file, Cached("converted", Sha256(file.bytes()), turn));
    header = ArrayHeader{header->type, header->shape, 0};
  }
  return Array(std::move(name), std::move(file), *std::move(header));
}

Array::Array(Path name, MappedFile file, ArrayHeader header)
    : path_(std::move(name)),
      file_(std::move(file)),
      header_(std::move(header)),
      row_size_(Elements(shape()) / rows()) {}

Array Array::View(int64_t first, Shape shape) const {
  return {path_,
          file_,
          {header_.type, std::move(shape), header_.data_offset + first * header_.type.bytes}};
}

std::string_view Array::bytes() const {
  return file_.bytes().substr(header_.data_offset, size() * header_.type.bytes);
}

std::string_view Array::RowBytes(int64_t row) const {
  const int64_t bytes = row_size_ * header_.type.bytes;
  return file_.bytes().substr(header_.data_offset + row * bytes, bytes);
}

void Array::Read(Range range, float* values) const {
  const ElementType type = header_.type;
  ConverterFor(type)(&bytes()[range.lo * type.bytes], type.big_endian, range.size(), values);
}

void Array::ReadRow(int64_t row, float* values) const {
  Read({row * row_size_, (row + 1) * row_size_}, values);
}

}  // namespace tally
