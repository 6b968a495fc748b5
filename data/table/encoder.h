#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "data/table/id_array.h"
#include "data/table/survey.h"
#include "data/table/table.h"
#include "proto/preprocessing.pb.h"

namespace tally {

// Reads the cells of one column of one file.
struct CellReader {
  // Settles the mark of a numeric column. Fails as Survey::MarkOf does.
  absl::Status TakeMark(const Survey& survey);

  // This needs no mark yet.
  bool IsMissing(const Row& row) const;
  // Nothing for a blank.
  std::optional<double> Number(const Row& row) const;
  // One spelling for each value, and empty for a blank.
  std::string Category(const Row& row) const;

  int column;
  bool numeric;
  // Whether a word for a blank, such as NA, is a category when it is in quotes.
  std::function<bool(const std::string&)> is_category;
  char mark = '.';
};

// Keeps the rows that have all the targets.
RowFilter HasTargets(std::vector<CellReader> targets);

// How many inputs a column gives.
int64_t InputsOf(const proto::Column& column);

// Turns a table's rows into what a model takes, by what was fitted to the training table.
class Encoder {
 public:
  // Keeps references to `table` and `preprocessing`. With `with_targets`, rows that lack one are
  // left out.
  static absl::StatusOr<Encoder> Create(const Table& table,
                                        const proto::Preprocessing& preprocessing,
                                        bool with_targets);

  int64_t width() const { return std::ssize(inputs_); }

  using Visitor = absl::FunctionRef<absl::Status(const Row&, absl::Span<const float> inputs,
                                                 absl::Span<const float> targets)>;
  absl::Status ForEachRow(Visitor visit);
  // Of the row that is being visited.
  const ExampleIds& ids() const { return ids_; }

  // Afterwards: on rows that were left out, and on cells of a kind that training did not see.
  std::vector<std::string> Notes() const;

 private:
  struct Column {
    Column(const proto::Column& fitted, int place);

    const proto::Column* fitted;
    CellReader reader;
    std::map<std::string, int, std::less<>> categories;
    int64_t unseen = 0;  // Cells.
    std::string first_unseen;

    // Writes its inputs, which are all 0 before.
    void Encode(const Row& row, float* inputs);
  };

  explicit Encoder(const Table& table) : table_(&table) {}
  absl::StatusOr<float> EncodeTarget(Column& target, const Row& row) const;
  absl::Status EncodeIds(const Row& row);
  // False if the row lacks a target.
  bool Admit(const Row& row);

  const Table* table_;
  int64_t rows_left_out_ = 0;
  std::string lost_class_;  // The first blank target that may be meant as a class.
  std::vector<Column> columns_;
  std::vector<Column> targets_;
  std::vector<float> inputs_;
  std::vector<std::pair<CellReader, std::string>> id_columns_;  // With their separators.
  ExampleIds ids_;
};

}  // namespace tally
