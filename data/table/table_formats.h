#pragma once

#include <array>
#include <string_view>

#include "absl/status/statusor.h"
#include "data/table/table_file.h"
#include "data/table/text.h"
#include "data/table/workbook.h"
#include "proto/job.pb.h"

// The formats of tables other than CSV, for training and for `tally predict`. To add one, write its
// functions in a source file of this folder, declare them here, give them a row of kTableFormats,
// and add the file to `table` in BUILD.
namespace tally {

struct TableFormat {
  bool (*recognizes)(std::string_view file);
  // Gives the table as CSV; ReadWorkbook shows how. What `split` leaves open is as in `training`.
  absl::StatusOr<Text> (*read)(std::string_view file, const proto::Data::Split& split,
                               const proto::Data::Split& training);
};

inline bool IsXlsx(std::string_view file) { return file.starts_with("PK\x03\x04"); }
inline absl::StatusOr<Text> ReadXlsx(std::string_view file, const proto::Data::Split& split,
                                     const proto::Data::Split& training) {
  return ReadWorkbook(file, split.sheet(), training.sheet());
}

inline bool IsParquetAsText(std::string_view file) {
  return file.starts_with(TableFile::kParquetAsText);
}
inline absl::StatusOr<Text> ReadParquetAsText(std::string_view file,
                                              const proto::Data::Split& /*split*/,
                                              const proto::Data::Split& /*training*/) {
  return Text{.utf8 = file.substr(TableFile::kParquetAsText.size()),
              .origin = "the Parquet format",
              .is_sheet = true};
}

// A file that none recognises is read as CSV.
inline constexpr std::array kTableFormats = {
    TableFormat{IsXlsx, ReadXlsx},
    TableFormat{IsParquetAsText, ReadParquetAsText},
};

}  // namespace tally
