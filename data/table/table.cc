#include "data/table/table.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "data/files/progress.h"
#include "data/table/table_formats.h"

namespace tally {
namespace {

using Split = proto::Data::Split;
using Names = std::vector<std::string>;

absl::StatusOr<Text> TextOf(std::string_view file, const Split& split, const Split& training) {
  for (const TableFormat& format : kTableFormats) {
    if (format.recognizes(file)) return format.read(file, split, training);
  }
  if (file.starts_with("\xd0\xcf\x11\xe0")) {
    return InputError(
        "this is an .xls workbook, or one with a password; save the table as CSV or .xlsx");
  }
  if (!split.sheet().empty())
    return InputError("this is no workbook, so it has no sheet to choose");
  return DecodeText(file, split.encoding(), training.encoding());
}

std::optional<int> AsPlace(std::string_view name) {
  int place = 0;
  return absl::SimpleAtoi(name, &place) ? std::optional(place) : std::nullopt;
}

// The names by which the header is known: those of the targets, or if they have none, any others.
Names KnownNames(const Split& split) {
  Names names;
  const auto add = [&](const auto& columns) {
    std::ranges::remove_copy_if(columns, std::back_inserter(names),
                                [](const std::string& name) { return AsPlace(name).has_value(); });
  };
  add(split.target());
  if (!names.empty()) return names;
  add(split.ignore());
  add(split.categorical());
  add(split.ids());
  return names;
}

}  // namespace

std::vector<const proto::Column*> TargetsOf(const proto::Preprocessing& preprocessing) {
  if (preprocessing.targets().empty()) return {&preprocessing.target()};
  return {preprocessing.targets().pointer_begin(), preprocessing.targets().pointer_end()};
}

Table::Table(Text text, TableStart start, proto::Data::Decimal decimal)
    : text_(std::move(text)), start_(std::move(start)), decimal_(decimal) {
  if (has_header()) names_ = start_.first;
  names_.cells.resize(start_.width);
  IndexNames();
}

absl::StatusOr<Table> Table::Parse(std::string_view file, const Split& split) {
  ASSIGN_OR_RETURN(Text text, TextOf(file, split, split));
  const Names known = KnownNames(split);
  const Names targets(split.target().begin(), split.target().end());
  HeaderHints expected{.numbers = targets};
  if (split.has_header()) expected.header = split.header();
  ASSIGN_OR_RETURN(TableStart start, known.empty() || expected.header == false
                                         ? FindStartByLook(text, expected)
                                         : FindStartByNames(text, known));
  Table table(std::move(text), std::move(start), split.decimal());
  if (!known.empty()) RETURN_IF_ERROR(table.Find(known[0]).status());
  RETURN_IF_ERROR(table.CheckRows());
  return table;
}

absl::StatusOr<Table> Table::ParseAnother(std::string_view file, const Split& split,
                                          const Split& training,
                                          const proto::Preprocessing& preprocessing) {
  ASSIGN_OR_RETURN(Text text, TextOf(file, split, training));
  const bool by_place = preprocessing.unnamed_columns() > 0;
  HeaderHints expected{.follows_headerless = true};
  if (split.has_header()) expected.header = split.header();
  if (!by_place && expected.header == false) {
    return InputError(
        "the training table had a header, so this one needs the same names; add them");
  }
  Names known;
  for (const proto::Column& column : preprocessing.columns()) known.push_back(column.name());
  for (const proto::IdColumn& column : preprocessing.ids()) known.push_back(column.name());
  ASSIGN_OR_RETURN(TableStart start,
                   by_place ? FindStartByLook(text, expected) : FindStartByNames(text, known));
  const bool has_decimal = split.decimal() != proto::Data::DECIMAL_UNSPECIFIED;
  Table table(std::move(text), std::move(start), (has_decimal ? split : training).decimal());
  if (!by_place) RETURN_IF_ERROR(table.Find(known[0]).status());
  RETURN_IF_ERROR(table.CheckRows());
  if (by_place) RETURN_IF_ERROR(table.NameAsInTraining(preprocessing));
  return table;
}

void Table::IndexNames() {
  by_folded_name_.clear();
  for (int column = 0; column < width(); ++column)
    by_folded_name_[Folded(name(column))].push_back(column);
}

absl::Status Table::CheckRows() {
  // Without a header, nothing else tells a short row from a whole one.
  const auto fits = [&](const Row& row) {
    return Fits(row, names_) && (has_header() || std::ssize(row.cells) >= width());
  };
  const bool may_have_footer = (has_header() ? used_width() : width()) > 1;
  std::optional<Row> misfit;
  int64_t widest = 0;
  Row row;
  for (CsvReader reader = start_.body;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(row));
    if (!more) break;
    if (!misfit && !fits(row)) misfit = row;
    has_footer_ = may_have_footer && IsRemark(row);
    if (has_footer_) continue;
    if (misfit) {
      return InputError(
          "line ", misfit->line, " has ", Count(std::ssize(misfit->cells), "cell"), ", but ",
          has_header() ? absl::StrCat("the header on line ", names_.line, " has ") : "most have ",
          width(),
          "; complete or remove the line, and put quotes around cells that hold the delimiter");
    }
    last_line_ = row.line;
    widest = std::max(widest, row.UsedWidth());
  }
  if (last_line_ == 0) return InputError("there are no rows under line ", start_.first.line);
  if (has_header()) return absl::OkStatus();
  for (int64_t column = 0; column < widest; ++column) names_.cells[column] = absl::StrCat(column);
  IndexNames();
  return absl::OkStatus();
}

absl::Status Table::NameAsInTraining(const proto::Preprocessing& preprocessing) {
  std::set<std::string> targets;
  for (const proto::Column* target : TargetsOf(preprocessing)) targets.insert(target->name());
  const int64_t all = preprocessing.unnamed_columns();
  const int64_t inputs = all - std::ssize(targets);
  const bool has_targets = width() >= all;
  // Its last cells may be blank inputs, or delimiters after a row that lacks its targets.
  const bool is_ambiguous =
      has_targets && used_width() == inputs && !targets.contains(absl::StrCat(all - 1));
  if (is_ambiguous || width() < inputs || used_width() > (has_targets ? all : inputs)) {
    return InputError("its rows have ", Count(width(), "cell"),
                      is_ambiguous ? ", of which the last is always empty" : "",
                      "; as the training table had no header, give its ", all,
                      " columns in the same order, or the ", inputs, " that are no target");
  }
  names_.cells.clear();
  for (int64_t place = 0; place < all; ++place) {
    if (has_targets || !targets.contains(absl::StrCat(place)))
      names_.cells.push_back(absl::StrCat(place));
  }
  IndexNames();
  return absl::OkStatus();
}

absl::StatusOr<int> Table::Find(std::string_view name) const {
  if (const auto found = by_folded_name_.find(Folded(name)); found != by_folded_name_.end()) {
    std::vector<int> columns = found->second;
    std::erase_if(columns, [&](int column) { return this->name(column) != name; });
    if (columns.empty()) columns = found->second;
    if (columns.size() == 1) return columns[0];
    return InputError("line ", names_.line, " has ", columns.size(), " columns named ",
                      Quoted(name), "; rename them");
  }
  if (!has_header()) {
    return InputError("there is no column ", Quoted(name),
                      ", as the table has no header; give places, from 0 or back from -1");
  }
  Names names;
  for (const std::string& each : names_.cells) names.push_back(Printable(each.substr(0, 100)));
  return InputError(
      "there is no column ", Quoted(name), " in line ", names_.line,
      is_sheet() ? " of " + text_.origin : "", ", which is taken as the header; ",
      Suggest(name, names),
      HasNumber(start_.first) ? "; with no header, give places, as in 'target: -1'" : "");
}

absl::StatusOr<int> Table::FindByNameOrPlace(std::string_view name) const {
  const std::optional<int> place = AsPlace(name);
  if (!place || Has(name)) return Find(name);
  const int64_t count = used_width();
  if (*place >= -count && *place < count) return static_cast<int>((*place + count) % count);
  return InputError("there is no column ", Quoted(name), "; the table has ", Count(count, "column"),
                    " (", Describe(), "), whose places are 0 to ", count - 1, ", or ", -count,
                    " to -1");
}

std::string Table::Describe() const {
  const std::map<char, std::string_view> names = {
      {',', "commas"}, {';', "semicolons"}, {'\t', "tabs"}, {'|', "bars"}, {' ', "spaces"}};
  return absl::StrCat(is_sheet() ? "" : absl::StrCat(names.at(delimiter()), ", "), text_.origin,
                      has_header() ? ", header on line " : ", no header, and rows from line ",
                      start_.first.line,
                      has_footer_ ? absl::StrCat(", only remarks after line ", last_line_) : "");
}

std::string Table::Place(int64_t line, int column) const {
  return absl::StrCat("line ", line, ", column ", Quoted(name(column)));
}

absl::Status Table::ForEachRow(std::string_view label,
                               absl::FunctionRef<absl::Status(const Row&)> visit) const {
  Progress progress(label, last_line_);
  Row row;
  for (CsvReader reader = start_.body; row.line < last_line_;) {
    RETURN_IF_ERROR(reader.Next(row).status());
    progress.Show(row.line);
    row.cells.resize(start_.width);
    row.quoted.resize(start_.width);
    // Files that were joined end to end repeat their header.
    if (!has_header() || row.cells != start_.first.cells) RETURN_IF_ERROR(visit(row));
  }
  return absl::OkStatus();
}

}  // namespace tally
