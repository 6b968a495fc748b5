#include "data/table/table.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "data/progress.h"
#include "data/table/cell.h"

namespace tally {
namespace {

constexpr int kMostTitleRows = 100;

std::string Folded(std::string_view name) { return absl::AsciiStrToLower(Composed(name)); }

// Without the empty cells at its end.
int64_t UsedWidth(const Row& row) {
  return row.cells.rend() -
         std::find_if_not(row.cells.rbegin(), row.cells.rend(), std::mem_fn(&std::string::empty));
}

// Programs add and drop delimiters after the last cell that the header names.
bool Fits(const Row& row, const Row& header) {
  return std::ssize(row.cells) >= UsedWidth(header) && UsedWidth(row) <= std::ssize(header.cells);
}

// As in "Source: ...".
bool IsRemark(const Row& row) {
  return UsedWidth(row) == 1 && !ParseNumber(row.cells[0], '.') && !ParseNumber(row.cells[0], ',');
}

struct Candidate {
  Row header;
  CsvReader body;
  // Known names; whether it has several cells; whether the next row fits it; its cells.
  std::tuple<int64_t, bool, bool, int64_t> merit;
};

std::optional<Candidate> BestHeader(CsvReader reader, const std::set<std::string>& known) {
  std::optional<Candidate> best;
  Row row;
  Row next;
  for (int i = 0; i < kMostTitleRows && reader.Next(row).value_or(false); ++i) {
    const auto is_known = [&](const std::string& cell) { return known.contains(Folded(cell)); };
    const int64_t cells = std::ssize(row.cells) - std::ranges::count(row.cells, "");
    const bool next_fits = CsvReader(reader).Next(next).value_or(false) && Fits(next, row);
    const std::tuple merit(std::ranges::count_if(row.cells, is_known), cells > 1, next_fits, cells);
    if (!best || merit > best->merit) best = {row, reader, merit};
  }
  return best;
}

}  // namespace

absl::StatusOr<Table> Table::Parse(std::string_view file, absl::Span<const std::string> known) {
  ASSIGN_OR_RETURN(Text text, DecodeText(file));
  std::set<std::string> names;
  for (const std::string& name : known) names.insert(Folded(name));
  std::optional<Candidate> best;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    std::optional<Candidate> found = BestHeader({text.utf8, delimiter}, names);
    if (found && (!best || found->merit > best->merit)) best = std::move(found);
  }
  if (!best) {
    Row row;
    RETURN_IF_ERROR(CsvReader(text.utf8, ',').Next(row).status());
    return InputError("the table is empty");
  }
  Table table(std::move(text), std::move(best->header), best->body);
  if (std::get<0>(best->merit) == 0) return table.Find(known[0]).status();
  RETURN_IF_ERROR(table.CheckRows());
  return table;
}

absl::Status Table::CheckRows() {
  std::optional<Row> misfit;
  Row row;
  for (CsvReader reader = body_;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(row));
    if (!more) break;
    if (!misfit && !Fits(row, header_)) misfit = row;
    has_footer_ = UsedWidth(header_) > 1 && IsRemark(row);
    if (has_footer_) continue;
    if (misfit) {
      return InputError(
          "line ", misfit->line, " has ", Count(std::ssize(misfit->cells), "cell"),
          ", but the header on line ", header_.line, " has ", width(),
          "; complete or remove the line, and put quotes around cells that hold the delimiter");
    }
    last_line_ = row.line;
  }
  if (last_line_ == 0)
    return InputError("there are no rows under the header on line ", header_.line);
  return absl::OkStatus();
}

absl::StatusOr<int> Table::Find(std::string_view name) const {
  const std::vector<std::string>& names = header_.cells;
  const bool is_exact = std::ranges::count(names, name) > 0;
  const auto matches = [&](const std::string& cell) {
    return is_exact ? cell == name : Folded(cell) == Folded(name);
  };
  const int64_t count = std::ranges::count_if(names, matches);
  if (count == 1) return static_cast<int>(std::ranges::find_if(names, matches) - names.begin());
  if (count > 1) {
    return InputError("line ", header_.line, " has ", count, " columns named ", Quoted(name),
                      "; rename them");
  }
  return InputError("there is no column ", Quoted(name), " in line ", header_.line,
                    ", which is taken as the header; ", Suggest(name, names));
}

std::string Table::Describe() const {
  const std::map<char, std::string_view> names = {
      {',', "commas"}, {';', "semicolons"}, {'\t', "tabs"}, {'|', "bars"}};
  return absl::StrCat(names.at(delimiter()), ", ", text_.encoding, ", header on line ",
                      header_.line,
                      has_footer_ ? absl::StrCat(", only remarks after line ", last_line_) : "");
}

std::string Table::Place(int64_t line, int column) const {
  return absl::StrCat("line ", line, ", column ", Quoted(name(column)));
}

absl::Status Table::ForEachRow(std::string_view label,
                               absl::FunctionRef<absl::Status(const Row&)> visit) const {
  Progress progress(label, last_line_);
  Row row;
  for (CsvReader reader = body_; row.line < last_line_;) {
    RETURN_IF_ERROR(reader.Next(row).status());
    progress.Show(row.line);
    row.cells.resize(width());
    // Files that were joined end to end repeat their header.
    if (row.cells != header_.cells) RETURN_IF_ERROR(visit(row));
  }
  return absl::OkStatus();
}

}  // namespace tally
