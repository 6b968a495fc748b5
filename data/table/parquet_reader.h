#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/base/files.h"

namespace tally {

// One table, in one Parquet file or in several.
struct ParquetTable {
  struct Part {
    Path file;
    std::string_view bytes;  // If it is mapped already.
    // The columns that its folders' names give, as in year=2024, with their values.
    std::vector<std::pair<std::string, std::string>> partition;
  };

  std::vector<Part> parts;
  // A column of a type that has no text is refused, unless this passes its name.
  absl::FunctionRef<bool(const std::string&)> is_ignored;
};

}  // namespace tally

// What libtally_parquet.so offers: the table as CSV, with the cells that pandas would write, and
// with text in quotes. It holds a few thousand rows at a time.
extern "C" void TallyReadParquet(const tally::ParquetTable& table,
                                 absl::FunctionRef<absl::Status(std::string_view)> write,
                                 absl::Status& status);
