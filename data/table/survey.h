#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "data/table/table.h"

namespace tally {

// Whether a row is an example: it is not if it has no target.
using RowFilter = std::function<bool(const Row&)>;

// What kinds of cell some of a table's columns hold.
class Survey {
 public:
  // Keeps a reference to `table`. Its `decimal` settles only what the cells leave open.
  static absl::StatusOr<Survey> Take(const Table& table, absl::Span<const int> columns,
                                     const RowFilter& keeps);

  int64_t rows() const { return rows_; }
  int64_t numbers(int column) const { return columns_[column].numbers; }
  int64_t words(int column) const { return columns_[column].words; }

  // The mark that starts the decimals in a column of numbers. Fails, naming a cell, if the column
  // has a word, or its numbers can be read in two ways.
  absl::StatusOr<char> MarkOf(int column) const;

 private:
  struct Occurrence {
    int64_t line;
    std::string text;
  };
  struct Column {
    int64_t numbers = 0;
    int64_t words = 0;
    // The first of each kind.
    std::optional<Occurrence> word;
    std::optional<Occurrence> point;  // It is a number only if the mark is a point.
    std::optional<Occurrence> comma;
    std::optional<Occurrence> either;  // It is another number with each.

    // `has_point`: it is known that a mark in the cell is a decimal point.
    void See(int64_t line, const std::string& cell, bool has_point);
  };

  explicit Survey(const Table& table) : table_(&table), columns_(table.width()) {}

  const Table* table_;
  std::vector<Column> columns_;
  int64_t rows_ = 0;
  // Whether some column of numbers has that mark.
  bool shows_point_ = false;
  bool shows_comma_ = false;
};

}  // namespace tally
