#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "common/base/range.h"
#include "common/numbers/layout.h"
#include "data/array_header.h"
#include "data/files/mapped_file.h"

namespace tally {

// Rows of numbers in a file. It is mapped, never read whole. See data/array_file.h to open one.
class Array {
 public:
  // Takes an IDX or NPY file, which messages call `name`. One in Fortran order is first turned
  // over, into the cache.
  static absl::StatusOr<Array> Parse(Path name, MappedFile file);
  // For a row-major array that `file` is known to hold, with at least one value.
  Array(Path name, MappedFile file, ArrayHeader header);

  const Path& path() const { return path_; }
  // The file itself, or what the cache has made of it.
  const MappedFile& file() const { return file_; }
  const Shape& shape() const { return header_.shape; }
  int64_t rows() const { return shape()[0]; }
  int64_t row_size() const { return row_size_; }
  int64_t size() const { return rows() * row_size_; }
  bool holds_bytes() const {
    return header_.type.kind == ElementType::Kind::kUnsigned && header_.type.bytes == 1;
  }
  // As this host has them.
  bool holds_floats() const {
    return header_.type.kind == ElementType::Kind::kFloat && header_.type.bytes == sizeof(float) &&
           !header_.type.big_endian;
  }

  // The same values from number `first` on, in another shape.
  Array View(int64_t first, Shape shape) const;

  std::string_view bytes() const;
  std::string_view RowBytes(int64_t row) const;
  // Converts some values, which are counted through all rows.
  void Read(Range range, float* values) const;
  // Converts `row_size()` values.
  void ReadRow(int64_t row, float* values) const;

 private:
  Path path_;
  MappedFile file_;
  ArrayHeader header_;
  int64_t row_size_;
};

}  // namespace tally
