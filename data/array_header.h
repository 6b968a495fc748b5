#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"

namespace tally {

struct ElementType {
  enum class Kind : uint8_t { kBool, kUnsigned, kSigned, kFloat };
  Kind kind;
  int bytes;
  bool big_endian;
};

// Where an array lies in its file, and how.
struct ArrayHeader {
  ElementType type;
  Shape shape;
  int64_t data_offset;
  bool column_major = false;
};

bool IsIdxOrNpy(std::string_view file);

// Takes a whole IDX or NPY file, and also checks that it holds just what the header claims.
absl::StatusOr<ArrayHeader> ParseArrayHeader(std::string_view file);

// A FormatCheck; see data/files/cache.h.
absl::Status CheckArrayFormat(std::string_view bytes, bool is_whole);

}  // namespace tally
