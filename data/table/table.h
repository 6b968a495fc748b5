#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "data/table/csv.h"
#include "data/table/header.h"
#include "data/table/text.h"
#include "proto/job.pb.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// The columns and the rows of a CSV file, a workbook or a Parquet table, as people save them. It
// keeps a view of the file.
class Table {
 public:
  // A training table. Finds the delimiter and any header, and checks that the rows fit.
  static absl::StatusOr<Table> Parse(std::string_view file, const proto::Data::Split& split);
  // One that has the columns of `preprocessing`. What `split` leaves open is as in `training`.
  static absl::StatusOr<Table> ParseAnother(std::string_view file, const proto::Data::Split& split,
                                            const proto::Data::Split& training,
                                            const proto::Preprocessing& preprocessing);

  int64_t width() const { return std::ssize(names_.cells); }
  // Without the columns at the end that are only delimiters.
  int64_t used_width() const { return names_.UsedWidth(); }
  // It may be empty. Without a header, it is the column's place in the training table.
  const std::string& name(int column) const { return names_.cells[column]; }

  bool Has(std::string_view name) const { return by_folded_name_.contains(Folded(name)); }
  // Ignores case, if nothing has the very name.
  absl::StatusOr<int> Find(std::string_view name) const;
  // The same, but a whole number that is no name is a place: from 0, or back from -1.
  absl::StatusOr<int> FindByNameOrPlace(std::string_view name) const;

  bool has_header() const { return start_.has_header; }
  bool is_sheet() const { return text_.is_sheet; }
  char delimiter() const { return start_.body.delimiter(); }
  // As the job or a flag gives it.
  proto::Data::Decimal decimal() const { return decimal_; }
  // "commas, UTF-8, header on line 1", and any lines that are left out.
  std::string Describe() const;
  // "line 7, column 'price'".
  std::string Place(int64_t line, int column) const;

  // Each row has a cell for every column. `label` is for a progress bar.
  absl::Status ForEachRow(std::string_view label,
                          absl::FunctionRef<absl::Status(const Row&)> visit) const;

 private:
  Table(Text text, TableStart start, proto::Data::Decimal decimal);
  void IndexNames();
  absl::Status CheckRows();
  absl::Status NameAsInTraining(const proto::Preprocessing& preprocessing);

  Text text_;
  TableStart start_;
  proto::Data::Decimal decimal_;
  Row names_;
  std::map<std::string, std::vector<int>> by_folded_name_;
  int64_t last_line_ = 0;  // Where the last row starts.
  bool has_footer_ = false;
};

inline bool IsOfATable(const proto::Preprocessing& preprocessing) {
  return !preprocessing.columns().empty() || !preprocessing.ids().empty();
}

// One column, or several.
std::vector<const proto::Column*> TargetsOf(const proto::Preprocessing& preprocessing);

}  // namespace tally
