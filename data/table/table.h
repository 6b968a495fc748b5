#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "data/table/csv.h"
#include "data/table/text.h"

namespace tally {

// The header and the rows of a CSV file, as people save it.
class Table {
 public:
  // Finds the delimiter and the header by the `known` names of columns, and checks that the rows
  // fit the header. Keeps a view of `file`.
  static absl::StatusOr<Table> Parse(std::string_view file, absl::Span<const std::string> known);

  int64_t width() const { return std::ssize(header_.cells); }
  // It may be empty.
  const std::string& name(int column) const { return header_.cells[column]; }
  // Ignores case, if nothing has the very name.
  absl::StatusOr<int> Find(std::string_view name) const;

  char delimiter() const { return body_.delimiter(); }
  // "commas, UTF-8, header on line 1", and any lines that are left out.
  std::string Describe() const;
  // "line 7, column 'price'".
  std::string Place(int64_t line, int column) const;

  // Each row has a cell for every column. `label` is for a progress bar.
  absl::Status ForEachRow(std::string_view label,
                          absl::FunctionRef<absl::Status(const Row&)> visit) const;

 private:
  Table(Text text, Row header, CsvReader body)
      : text_(std::move(text)), header_(std::move(header)), body_(body) {}
  absl::Status CheckRows();

  Text text_;
  Row header_;
  CsvReader body_;
  int64_t last_line_ = 0;  // Where the last row starts.
  bool has_footer_ = false;
};

}  // namespace tally
