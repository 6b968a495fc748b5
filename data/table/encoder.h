#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "data/table/survey.h"
#include "data/table/table.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// Reads the cells of one column of one file.
struct CellReader {
  // Fails as Survey::MarkOf does, if the column is to be numeric.
  static absl::StatusOr<CellReader> For(int column, bool numeric, const Survey& survey);

  // Nothing for a blank.
  std::optional<double> Number(const Row& row) const;
  // One spelling for each value, and empty for a blank.
  std::string Category(const Row& row) const;

  int column;
  std::optional<char> mark;  // Of a numeric column.
};

// How many inputs a column gives.
int64_t InputsOf(const proto::Column& column);

// Turns a table's rows into what a model takes, by what was learnt from the training table.
class Encoder {
 public:
  // Parses a table that has the columns of `learnt`. Keeps a view of `file`.
  static absl::StatusOr<Table> Parse(std::string_view file, const proto::Preprocessing& learnt);

  // Keeps references to `table` and `learnt`. With `with_target`, rows that lack one are left out.
  static absl::StatusOr<Encoder> Create(const Table& table, const proto::Preprocessing& learnt,
                                        bool with_target, proto::Data::Decimal decimal);

  int64_t width() const { return std::ssize(inputs_); }

  // Without `with_target`, the target is 0.
  using Visitor =
      absl::FunctionRef<absl::Status(const Row&, absl::Span<const float> inputs, float target)>;
  absl::Status ForEachRow(Visitor visit);

  // Afterwards: on rows that were left out, and on cells of a kind that training did not see.
  std::vector<std::string> Notes() const;

 private:
  struct Column {
    const proto::Column* learnt;
    CellReader reader;
    std::map<std::string, int, std::less<>> categories;
    int64_t strange = 0;  // Cells.
    std::string first_strange;

    // Writes its inputs, which are all 0 before.
    void Encode(const Row& row, float* inputs);
  };

  explicit Encoder(const Table& table) : table_(&table) {}
  absl::StatusOr<float> EncodeTarget(const Row& row);

  const Table* table_;
  RowFilter keeps_;
  int64_t rows_left_out_ = 0;
  std::vector<Column> columns_;
  std::optional<Column> target_;
  std::vector<float> inputs_;
};

// Keeps the rows whose cell in `column` is not blank.
RowFilter HasTarget(int column, bool is_numeric);

}  // namespace tally
