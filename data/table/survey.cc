#include "data/table/survey.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "data/table/cell.h"

namespace tally {
namespace {

bool IsTotal(const Row& row) {
  const std::string cell = absl::AsciiStrToLower(absl::StripSuffix(row.cells[0], ":"));
  return cell == "total" || cell == "totals" || cell == "grand total" || cell == "sum";
}

}  // namespace

void Survey::Column::See(int64_t line, const std::string& cell, bool has_point) {
  if (IsBlankNumber(cell)) return;
  const std::optional<double> with_point = ParseNumber(cell, '.');
  const bool has_mark = cell.find_first_of(".,") != std::string::npos;
  std::optional<double> with_comma = with_point;
  if (has_mark) with_comma = has_point ? std::nullopt : ParseNumber(cell, ',');
  ++(with_point || with_comma ? numbers : words);
  if (with_point && with_point == with_comma) return;
  std::optional<Occurrence>& kind =
      with_point ? (with_comma ? either : point) : (with_comma ? comma : word);
  // Of those that can be read either way, one with a comma is the harder to settle.
  const bool is_harder = &kind == &either && kind && !absl::StrContains(kind->text, ',') &&
                         absl::StrContains(cell, ',');
  if (!kind || is_harder) kind = {line, cell};
}

absl::StatusOr<Survey> Survey::Take(const Table& table, absl::Span<const int> columns,
                                    const RowFilter& keeps) {
  Survey survey(table);
  int64_t totals = 0;
  std::optional<int64_t> ends_in_total;
  RETURN_IF_ERROR(table.ForEachRow("reading the table", [&](const Row& row) {
    if (!keeps(row)) return absl::OkStatus();
    ++survey.rows_;
    ends_in_total = IsTotal(row) && ++totals == 1 ? std::optional(row.line) : std::nullopt;
    for (const int column : columns) {
      survey.columns_[column].See(row.line, row.cells[column],
                                  /*has_point=*/table.is_sheet() && !row.quoted[column]);
    }
    return absl::OkStatus();
  }));
  if (ends_in_total)
    return InputError("line ", *ends_in_total, " looks like a row of totals; remove it");
  if (survey.rows_ == 0) return InputError("the target is blank in every row");
  for (const Column& column : survey.columns_) {
    survey.shows_point_ |= column.words == 0 && column.point;
    survey.shows_comma_ |= column.words == 0 && column.comma;
  }
  return survey;
}

absl::StatusOr<char> Survey::MarkOf(int column) const {
  const Column& own = columns_[column];
  const auto cell = [&](const Occurrence& sighting) {
    return absl::StrCat(table_->Place(sighting.line, column), ": ", Quoted(sighting.text));
  };
  if (own.word) {
    return InputError(cell(*own.word),
                      " is not a number, in a column of numbers; repair the cell, leave it "
                      "blank, or train with the column under 'categorical' or 'ignore'");
  }
  if (own.point && own.comma) {
    return InputError(cell(*own.comma), " has a decimal comma, but ", Quoted(own.point->text),
                      " in line ", own.point->line, " has a decimal point; write them alike");
  }
  if (own.point || own.comma || !own.either) return own.comma ? ',' : '.';

  if (table_->decimal() != proto::Data::DECIMAL_UNSPECIFIED)
    return table_->decimal() == proto::Data::COMMA ? ',' : '.';
  if (shows_point_ != shows_comma_) return shows_comma_ ? ',' : '.';
  // Those who write decimal commas use neither delimiter.
  if (absl::StrContains(", ", table_->delimiter()) && !absl::StrContains(own.either->text, ','))
    return '.';
  return InputError(cell(*own.either), " may be ", NumberText(*ParseNumber(own.either->text, '.')),
                    " or ", NumberText(*ParseNumber(own.either->text, ',')),
                    "; say which mark starts the decimals, with 'decimal: point' or 'decimal: "
                    "comma' beside 'table', or --decimal");
}

}  // namespace tally
