#include "data/table/encoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/errors.h"
#include "data/table/cell.h"

namespace tally {

absl::StatusOr<CellReader> CellReader::For(int column, bool numeric, const Survey& survey) {
  if (!numeric) return CellReader{column};
  ASSIGN_OR_RETURN(const char mark, survey.MarkOf(column));
  return CellReader{column, mark};
}

std::optional<double> CellReader::Number(const Row& row) const {
  return ParseNumber(row.cells[column], *mark);
}

std::string CellReader::Category(const Row& row) const {
  if (mark) {
    const std::optional<double> number = Number(row);
    return number ? NumberText(*number) : "";
  }
  const std::string& cell = row.cells[column];
  // Spreadsheets change the case of these two.
  for (const char* truth : {"true", "false"}) {
    if (absl::EqualsIgnoreCase(cell, truth)) return truth;
  }
  return IsBlank(cell) ? "" : Composed(cell);
}

int64_t InputsOf(const proto::Column& column) {
  if (!column.categories().empty()) return column.categories_size();
  return column.blanks() > 0 ? 2 : 1;
}

RowFilter HasTarget(int column, bool is_numeric) {
  return [=](const Row& row) { return !(is_numeric ? IsBlankNumber : IsBlank)(row.cells[column]); };
}

absl::StatusOr<Table> Encoder::Parse(std::string_view file, const proto::Preprocessing& learnt) {
  std::vector<std::string> names;
  for (const proto::Column& column : learnt.columns()) names.push_back(column.name());
  return Table::Parse(file, names);
}

absl::StatusOr<Encoder> Encoder::Create(const Table& table, const proto::Preprocessing& learnt,
                                        bool with_target, proto::Data::Decimal decimal) {
  std::vector<const proto::Column*> wanted;
  for (const proto::Column& column : learnt.columns()) wanted.push_back(&column);
  if (with_target) wanted.push_back(&learnt.target());
  std::vector<int> places;
  for (const proto::Column* column : wanted) {
    ASSIGN_OR_RETURN(places.emplace_back(), table.Find(column->name()));
  }

  Encoder encoder(table);
  encoder.keeps_ = with_target ? HasTarget(places.back(), learnt.target().numeric())
                               : [](const Row&) { return true; };
  ASSIGN_OR_RETURN(const Survey survey, Survey::Take(table, places, encoder.keeps_, decimal));
  encoder.rows_left_out_ = survey.rows_left_out();
  for (size_t i = 0; i < wanted.size(); ++i) {
    ASSIGN_OR_RETURN(
        const CellReader reader,
        CellReader::For(places[i], wanted[i]->numeric() || wanted[i]->categories().empty(),
                        survey));
    Column column{wanted[i], reader};
    for (const std::string& category : wanted[i]->categories()) {
      column.categories.emplace(category, static_cast<int>(column.categories.size()));
    }
    if (wanted[i] == &learnt.target()) {
      encoder.target_ = std::move(column);
    } else {
      encoder.columns_.push_back(std::move(column));
      encoder.inputs_.resize(encoder.width() + InputsOf(*wanted[i]));
    }
  }
  return encoder;
}

void Encoder::Column::Encode(const Row& row, float* inputs) {
  if (categories.empty()) {
    if (const std::optional<double> number = reader.Number(row)) {
      inputs[0] = static_cast<float>((*number - learnt->mean()) / learnt->std());
      return;
    }
    if (learnt->blanks() > 0) {
      inputs[1] = 1;
      return;
    }
  } else if (const auto found = categories.find(reader.Category(row)); found != categories.end()) {
    inputs[found->second] = 1;
    return;
  }
  if (strange++ == 0)
    first_strange = absl::StrCat(Quoted(row.cells[reader.column]), " in line ", row.line);
}

absl::StatusOr<float> Encoder::EncodeTarget(const Row& row) {
  float target = 0;
  if (!target_) return target;
  if (target_->categories.empty()) {
    target_->Encode(row, &target);
    return target;
  }
  const auto found = target_->categories.find(target_->reader.Category(row));
  if (found != target_->categories.end()) return static_cast<float>(found->second);
  const int column = target_->reader.column;
  return InputError(table_->Place(row.line, column), ": ", Quoted(row.cells[column]),
                    " is not a class of the training data; repair or remove the row");
}

absl::Status Encoder::ForEachRow(Visitor visit) {
  return table_->ForEachRow("converting the table", [&](const Row& row) -> absl::Status {
    if (!keeps_(row)) return absl::OkStatus();
    std::ranges::fill(inputs_, 0);
    float* next = inputs_.data();
    for (Column& column : columns_) {
      column.Encode(row, next);
      if (!std::isfinite(*next)) {
        return InputError(table_->Place(row.line, column.reader.column),
                          ": this is far beyond the training data; repair it");
      }
      next += InputsOf(*column.learnt);
    }
    ASSIGN_OR_RETURN(const float target, EncodeTarget(row));
    return visit(row, inputs_, target);
  });
}

std::vector<std::string> Encoder::Notes() const {
  std::vector<std::string> notes;
  if (rows_left_out_ > 0)
    notes.push_back(
        absl::StrCat("left out ", Count(rows_left_out_, "row"), " with a blank target"));
  for (const Column& column : columns_) {
    if (column.strange == 0) continue;
    notes.push_back(
        absl::StrCat("column ", Quoted(column.learnt->name()), ": ", Count(column.strange, "cell"),
                     " unlike any in training, such as ", column.first_strange, "; taken as ",
                     column.categories.empty() ? "the mean" : "none of the categories"));
  }
  return notes;
}

}  // namespace tally
