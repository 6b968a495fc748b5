#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "data/table/csv.h"
#include "data/table/text.h"

// Finds a table's delimiter, and where it starts after any titles.
namespace tally {

struct TableStart {
  // The header, with an empty name over R's row names. Or if there is none, the first row.
  Row first;
  bool has_header;
  CsvReader body;
  int64_t width;  // How many cells the rows have.
};

// The header is the row that has the most of the `names`. If none has any, the likeliest.
absl::StatusOr<TableStart> FindStartByNames(const Text& text, absl::Span<const std::string> names);

struct HeaderHints {
  std::optional<bool> header;
  // The table follows one that had no header. It may have a single column, and so few rows that
  // only words over numbers show a header.
  bool follows_headerless = false;
  // Whole numbers, which are columns' names or else their places.
  absl::Span<const std::string> numbers;
};

// The table starts at the first row that is as wide as most.
absl::StatusOr<TableStart> FindStartByLook(const Text& text, const HeaderHints& expected);

// A name, for comparing it with others whatever their case.
std::string Folded(std::string_view name);

// Programs add and drop delimiters after the last cell that the header names.
bool Fits(const Row& row, const Row& header);

bool HasNumber(const Row& row);

// As in "Source: ...".
bool IsRemark(const Row& row);

}  // namespace tally
