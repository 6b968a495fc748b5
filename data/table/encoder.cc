#include "data/table/encoder.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "data/table/cell.h"
#include "data/table/ids.h"

namespace tally {

absl::Status CellReader::TakeMark(const Survey& survey) {
  if (!numeric) return absl::OkStatus();
  ASSIGN_OR_RETURN(mark, survey.MarkOf(column));
  return absl::OkStatus();
}

bool CellReader::IsMissing(const Row& row) const {
  const std::string& cell = row.cells[column];
  if (!IsBlank(cell)) return numeric && IsBlankNumber(cell);
  return cell.empty() || !row.quoted[column] || !is_category || !is_category(cell);
}

std::optional<double> CellReader::Number(const Row& row) const {
  return ParseNumber(row.cells[column], mark);
}

std::string CellReader::Category(const Row& row) const {
  if (IsMissing(row)) return "";
  if (const std::optional<double> number = numeric ? Number(row) : std::nullopt)
    return NumberText(*number);
  const std::string& cell = row.cells[column];
  // Spreadsheets change the case of these two.
  for (const char* truth : {"true", "false"}) {
    if (absl::EqualsIgnoreCase(cell, truth)) return truth;
  }
  return Composed(cell);
}

int64_t InputsOf(const proto::Column& column) {
  if (!column.categories().empty()) return column.categories_size();
  return column.blanks() > 0 ? 2 : 1;
}

RowFilter HasTargets(std::vector<CellReader> targets) {
  return [targets = std::move(targets)](const Row& row) {
    return std::ranges::none_of(targets, [&](const auto& each) { return each.IsMissing(row); });
  };
}

Encoder::Column::Column(const proto::Column& fitted, int place)
    : fitted(&fitted), reader{place, fitted.numeric() || fitted.categories().empty()} {
  std::set<std::string> blank_words;
  for (const std::string& category : fitted.categories()) {
    categories.emplace(category, static_cast<int>(categories.size()));
    if (IsBlank(category)) blank_words.insert(category);
  }
  reader.is_category = [blank_words](const std::string& cell) {
    return blank_words.contains(cell);
  };
}

absl::StatusOr<Encoder> Encoder::Create(const Table& table,
                                        const proto::Preprocessing& preprocessing,
                                        bool with_targets) {
  Encoder encoder(table);
  std::vector<int> places;
  for (const proto::Column& column : preprocessing.columns()) {
    ASSIGN_OR_RETURN(places.emplace_back(), table.Find(column.name()));
    encoder.columns_.emplace_back(column, places.back());
    encoder.inputs_.resize(encoder.width() + InputsOf(column));
  }
  for (const proto::IdColumn& column : preprocessing.ids()) {
    ASSIGN_OR_RETURN(const int place, table.Find(column.name()));
    // Whether a cell has quotes differs between programs, so a word for a blank is always one.
    encoder.id_columns_.emplace_back(CellReader{place, /*numeric=*/false}, column.separator());
    encoder.ids_.emplace_back();
  }
  std::vector<CellReader> targets;
  for (const proto::Column* target : TargetsOf(preprocessing)) {
    if (!with_targets) break;
    ASSIGN_OR_RETURN(places.emplace_back(), table.Find(target->name()));
    targets.push_back(encoder.targets_.emplace_back(*target, places.back()).reader);
  }
  ASSIGN_OR_RETURN(const Survey survey, Survey::Take(table, places, HasTargets(targets)));
  for (std::vector<Column>* columns : {&encoder.columns_, &encoder.targets_}) {
    for (Column& column : *columns) RETURN_IF_ERROR(column.reader.TakeMark(survey));
  }
  return encoder;
}

void Encoder::Column::Encode(const Row& row, float* inputs) {
  if (categories.empty()) {
    if (const std::optional<double> number = reader.Number(row)) {
      inputs[0] = static_cast<float>((*number - fitted->mean()) / fitted->std());
      return;
    }
    if (fitted->blanks() > 0) {
      inputs[1] = 1;
      return;
    }
  } else {
    auto found = categories.find(reader.Category(row));
    // Where training had "NA" and no blanks, NA needs no quotes.
    if (found == categories.end()) found = categories.find(row.cells[reader.column]);
    if (found != categories.end()) {
      inputs[found->second] = 1;
      return;
    }
  }
  if (unseen++ == 0)
    first_unseen = absl::StrCat(Quoted(row.cells[reader.column]), " in line ", row.line);
}

absl::StatusOr<float> Encoder::EncodeTarget(Column& target, const Row& row) const {
  if (target.categories.empty()) {
    float value = 0;
    target.Encode(row, &value);
    return value;
  }
  const auto found = target.categories.find(target.reader.Category(row));
  if (found != target.categories.end()) return static_cast<float>(found->second);
  const int column = target.reader.column;
  return InputError(table_->Place(row.line, column), ": ", Quoted(row.cells[column]),
                    " is not a class of the training data; repair or remove the row");
}

absl::Status Encoder::EncodeIds(const Row& row) {
  for (size_t i = 0; i < ids_.size(); ++i) {
    const auto& [reader, separator] = id_columns_[i];
    ids_[i].clear();
    if (reader.IsMissing(row)) continue;
    const absl::Status read = AppendKeys(row.cells[reader.column], separator, ids_[i]);
    if (!read.ok()) return Prefixed(table_->Place(row.line, reader.column), read);
  }
  return absl::OkStatus();
}

bool Encoder::Admit(const Row& row) {
  const auto lacking = std::ranges::find_if(
      targets_, [&](const Column& each) { return each.reader.IsMissing(row); });
  if (lacking == targets_.end()) return true;
  ++rows_left_out_;
  const std::string& cell = row.cells[lacking->reader.column];
  if (lost_class_.empty() && !cell.empty() && !lacking->categories.empty())
    lost_class_ = absl::StrCat(Quoted(cell), " in line ", row.line);
  return false;
}

absl::Status Encoder::ForEachRow(Visitor visit) {
  std::vector<float> targets(targets_.size());
  return table_->ForEachRow("converting the table", [&](const Row& row) -> absl::Status {
    if (!Admit(row)) return absl::OkStatus();
    std::ranges::fill(inputs_, 0);
    float* next = inputs_.data();
    for (Column& column : columns_) {
      column.Encode(row, next);
      if (!std::isfinite(*next)) {
        return InputError(table_->Place(row.line, column.reader.column),
                          ": this is far beyond the training data; repair it");
      }
      next += InputsOf(*column.fitted);
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      ASSIGN_OR_RETURN(targets[i], EncodeTarget(targets_[i], row));
    }
    RETURN_IF_ERROR(EncodeIds(row));
    return visit(row, inputs_, targets);
  });
}

std::vector<std::string> Encoder::Notes() const {
  std::vector<std::string> notes;
  if (rows_left_out_ > 0)
    notes.push_back(
        absl::StrCat("left out ", Count(rows_left_out_, "row"), " with a blank target"));
  if (!lost_class_.empty()) {
    absl::StrAppend(&notes.back(), "; warning: ", lost_class_,
                    " counts as blank; if it is a class, put it in quotes, and list the target "
                    "under 'categorical'");
  }
  for (const Column& column : columns_) {
    if (column.unseen == 0) continue;
    notes.push_back(
        absl::StrCat("column ", Quoted(column.fitted->name()), ": ", Count(column.unseen, "cell"),
                     " unlike any in training, such as ", column.first_unseen, "; taken as ",
                     column.categories.empty() ? "the mean" : "none of the categories"));
  }
  return notes;
}

}  // namespace tally
