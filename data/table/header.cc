#include "data/table/header.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/base/errors.h"
#include "data/table/cell.h"

namespace tally {
namespace {

constexpr size_t kMostTitleRows = 100;

std::string_view DelimitersOf(const Text& text) { return text.is_sheet ? "," : ",;\t| "; }

// The first rows of a text, by one delimiter, up to any that cannot be read so.
struct Sample {
  Sample(CsvReader reader, size_t most_rows) {
    static constexpr size_t kEnoughBytes = size_t{64} << 20;
    Row row;
    for (size_t bytes = 0; rows.size() < most_rows && bytes < kEnoughBytes;) {
      readers.push_back(reader);
      const absl::StatusOr<bool> more = reader.Next(row);
      if (reader.passed_limit()) limit = more.status();
      if (!more.value_or(false)) return;
      for (const std::string& cell : row.cells) bytes += sizeof(std::string) + cell.size();
      rows.push_back(row);
    }
    readers.push_back(reader);
  }

  std::vector<Row> rows;
  std::vector<CsvReader> readers;  // Before each row, and after the last.
  absl::Status limit;              // Any that it has passed.
};

absl::Status NoRows(const Text& text) {
  Row row;
  RETURN_IF_ERROR(CsvReader(text.utf8, ',').Next(row).status());
  return InputError("the table is empty");
}

std::optional<int64_t> Whole(std::string_view cell) {
  int32_t number = 0;
  return absl::SimpleAtoi(cell, &number) ? std::optional(number) : std::nullopt;
}

// R's write.table starts each row with a name of its own, and writes nothing over them.
bool HasRowNames(const Row& header, CsvReader body) {
  std::set<std::string> names;
  std::optional<int64_t> last;
  bool is_wider = false;
  Row row;
  for (size_t i = 0; i < kMostTitleRows && body.Next(row).value_or(false); ++i) {
    if (IsRemark(row)) continue;
    if (row.cells.size() != header.cells.size() + 1 || !names.insert(row.cells[0]).second)
      return false;
    // Numbers in no order are more likely cut off from their decimals.
    const std::optional<int64_t> number = row.quoted[0] ? std::nullopt : Whole(row.cells[0]);
    if (body.delimiter() == ',' && number && number < std::exchange(last, number)) return false;
    is_wider |= !Fits(row, header);
  }
  return is_wider;
}

TableStart WithHeader(Row header, const CsvReader& body) {
  if (HasRowNames(header, body)) header.cells.insert(header.cells.begin(), "");
  const int64_t width = std::ssize(header.cells);
  return {std::move(header), true, body, width};
}

bool IsWord(std::string_view cell) { return !IsBlankNumber(cell) && !IsNumber(cell); }

bool IsFraction(std::string_view cell) { return IsNumber(cell) && !Whole(cell); }

// Whether the row has several numbers, and each is 1 more than the last.
bool CountsUp(const Row& row) {
  std::vector<int64_t> numbers;
  for (const std::string& cell : row.cells) {
    if (const auto number = Whole(cell)) numbers.push_back(*number - std::ssize(numbers));
  }
  return numbers.size() > 1 && std::ranges::count(numbers, numbers[0]) == std::ssize(numbers);
}

// How a row compares with the rows under it, in any one column.
struct RowComparison {
  RowComparison(const Row& row, absl::Span<const Row> below, size_t width) {
    const size_t shift = width > row.cells.size() ? 1 : 0;
    for (size_t column = 0; column < row.cells.size(); ++column) {
      const std::string& top = row.cells[column];
      int64_t numbers = 0;  // Less the words.
      int64_t fractions = 0;
      for (const Row& other : below) {
        if (other.cells.size() != width || other.cells == row.cells) continue;
        const std::string& cell = other.cells[column + shift];
        numbers += IsNumber(cell) ? 1 : IsWord(cell) ? -1 : 0;
        fractions += IsFraction(cell) ? 1 : -1;
        word_recurs |= cell == top && IsWord(top);
      }
      word_over_numbers |= numbers > 0 && IsWord(top);
      whole_over_fractions |= fractions > 0 && Whole(top);
    }
  }

  bool word_over_numbers = false;
  bool whole_over_fractions = false;
  bool word_recurs = false;
};

bool LooksLikeHeader(const Row& row, absl::Span<const Row> below, size_t width,
                     const HeaderHints& expected) {
  const RowComparison comparison(row, below, width);
  if (!HasNumber(row))
    return comparison.word_over_numbers ||
           (!expected.follows_headerless && !comparison.word_recurs);
  if (expected.follows_headerless) return false;

  // Columns may be named by numbers, as years are, or by their places, as pandas does.
  const std::set<std::string_view> names(row.cells.begin(), row.cells.begin() + row.UsedWidth());
  const auto is_name = [&](const std::string& number) { return names.contains(number); };
  const bool has_name = std::ranges::any_of(expected.numbers, is_name);
  const bool has_fraction = std::ranges::any_of(row.cells, IsFraction);
  if (comparison.word_over_numbers) return has_name || !has_fraction;
  if (comparison.word_recurs || has_fraction || std::ssize(names) < row.UsedWidth()) return false;
  const bool counts_up = CountsUp(row) && !below.empty() && !CountsUp(below[0]);
  if (!has_name) return counts_up && names.contains("0") && names.contains("2");
  return counts_up || comparison.whole_over_fractions ||
         std::ranges::any_of(expected.numbers, [&](const std::string& number) {
           return is_name(number) && std::abs(Whole(number).value_or(0)) > std::ssize(row.cells);
         });
}

// How well a delimiter splits a sample into rows of one width, and into numbers.
struct Grid {
  Grid(const Sample& sample, const HeaderHints& expected) {
    std::map<size_t, double> merits;
    bool has_numbers = false;
    for (const Row& row : sample.rows) {
      const double numbers = std::ranges::count_if(row.cells, IsNumber);
      if (row.cells.size() > 1) merits[row.cells.size()] += 1 + numbers / row.cells.size();
      has_numbers |= numbers > 0;
    }
    for (const auto& [cells, sum] : merits) {
      if (sum >= merit) std::tie(width, merit) = std::pair(cells, sum);
    }
    // Spaces are found in any text.
    if (sample.readers[0].delimiter() == ' ')
      merit *= expected.follows_headerless && !has_numbers ? 0 : 0.45;
  }

  size_t width = 1;
  double merit = 0;
};

TableStart StartOf(const Sample& sample, size_t width, const HeaderHints& expected) {
  const std::vector<Row>& rows = sample.rows;
  const auto is_full = [&](size_t i) {
    if (rows[i].cells.size() + 1 == width)  // As over row names.
      return !HasNumber(rows[i]) && (width > 2 || rows[i].quoted[0]) &&
             HasRowNames(rows[i], sample.readers[i + 1]);
    return rows[i].cells.size() == width && rows[i].UsedWidth() * 2 > static_cast<int64_t>(width);
  };
  size_t full = 0;
  while (full < rows.size() && !is_full(full)) ++full;
  if (full == rows.size()) full = 0;
  const absl::Span<const Row> below = absl::MakeSpan(rows).subspan(full + 1);
  if (expected.header ? *expected.header : LooksLikeHeader(rows[full], below, width, expected))
    return WithHeader(rows[full], sample.readers[full + 1]);

  // A line with a number is a row, which must not be lost for a title.
  size_t first = 0;
  const auto is_title = [&](const Row& row) {
    return !HasNumber(row) && (row.cells.size() != width || IsRemark(row));
  };
  while (first < full && is_title(rows[first])) ++first;
  return {rows[first], false, sample.readers[first], static_cast<int64_t>(width)};
}

}  // namespace

std::string Folded(std::string_view name) { return absl::AsciiStrToLower(Composed(name)); }

bool Fits(const Row& row, const Row& header) {
  return std::ssize(row.cells) >= header.UsedWidth() && row.UsedWidth() <= std::ssize(header.cells);
}

bool HasNumber(const Row& row) { return std::ranges::any_of(row.cells, IsNumber); }

bool IsRemark(const Row& row) { return row.UsedWidth() == 1 && !IsNumber(row.cells[0]); }

absl::StatusOr<TableStart> FindStartByNames(const Text& text, absl::Span<const std::string> names) {
  std::set<std::string> known;
  for (const std::string& name : names) known.insert(Folded(name));
  const auto is_known = [&](const std::string& cell) { return known.contains(Folded(cell)); };
  std::optional<std::pair<Row, CsvReader>> best;
  // Known names; whether it has several cells; whether the next row fits it; its cells.
  std::tuple<int64_t, bool, bool, int64_t> most;
  absl::Status limit;
  for (const char delimiter : DelimitersOf(text)) {
    // Spaces are found in any text, so they come last, and count only over a row that fits.
    if (delimiter == ' ' && std::get<0>(most) > 0) break;
    const Sample sample({text.utf8, delimiter, text.is_sheet}, kMostTitleRows + 1);
    limit.Update(sample.limit);
    for (size_t i = 0; i < std::min(sample.rows.size(), kMostTitleRows); ++i) {
      const Row& row = sample.rows[i];
      const int64_t found = std::ranges::count_if(row.cells, is_known);
      const int64_t cells = std::ssize(row.cells) - std::ranges::count(row.cells, "");
      const bool fits = i + 1 < sample.rows.size() && Fits(sample.rows[i + 1], row);
      if (delimiter == ' ' && (found == 0 || !(fits || HasRowNames(row, sample.readers[i + 1]))))
        continue;
      if (const std::tuple merit(found, cells > 1, fits, cells); !best || merit > most) {
        best = {row, sample.readers[i + 1]};
        most = merit;
      }
    }
  }
  if (std::get<0>(most) == 0) RETURN_IF_ERROR(limit);
  if (!best) return NoRows(text);
  return WithHeader(std::move(best->first), best->second);
}

absl::StatusOr<TableStart> FindStartByLook(const Text& text, const HeaderHints& expected) {
  std::optional<std::pair<Sample, Grid>> best;
  absl::Status limit;
  for (const char delimiter : DelimitersOf(text)) {
    Sample sample({text.utf8, delimiter, text.is_sheet}, 2 * kMostTitleRows);
    limit.Update(sample.limit);
    const Grid grid(sample, expected);
    if (!sample.rows.empty() && (!best || grid.merit > best->second.merit))
      best = {std::move(sample), grid};
  }
  if (!best || best->second.merit == 0) RETURN_IF_ERROR(limit);
  if (!best) return NoRows(text);
  return StartOf(best->first, best->second.width, expected);
}

}  // namespace tally
