#include "data/table/fit.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/errors.h"
#include "data/selection.h"
#include "data/table/cell.h"
#include "data/table/encoder.h"
#include "data/table/ids.h"
#include "data/table/lookalikes.h"
#include "data/table/survey.h"
#include "job/embedding_rules.h"

namespace tally {
namespace {

constexpr int64_t kMaxCategories = 10'000;
constexpr int64_t kMaxInputs = 100'000;
constexpr int64_t kFewCategories = 20;  // So many are never taken for names or dates.
constexpr int64_t kMaxCategoryBytes = int64_t{64} << 20;  // Of all columns together.
constexpr int64_t kMostNotes = 200;

// What the rows say of one column.
class ColumnFitter {
 public:
  ColumnFitter(CellReader reader, bool is_categorical)
      : reader_(std::move(reader)), is_categorical_(is_categorical) {}

  int column() const { return reader_.column; }
  bool is_categorical() const { return is_categorical_; }
  int64_t categories() const { return std::ssize(seen_); }

  const IdOrDateDetector& detector() const { return detector_; }

  // Returns how many bytes of the row it keeps.
  int64_t See(const Row& row) {
    if (is_categorical_) {
      // In order of appearance, which does not change if a program spells them otherwise.
      std::string category = reader_.Category(row);
      if (categories() > kMaxCategories || !seen_.insert(category).second) return 0;
      return std::ssize(*fitted_.add_categories() = std::move(category));
    }
    if (const std::optional<double> number = reader_.Number(row)) {
      detector_.See(*number);
      // Welford's method.
      const double distance = *number - fitted_.mean();
      fitted_.set_mean(fitted_.mean() + distance / ++numbers_);
      squares_ += distance * (*number - fitted_.mean());
    } else {
      fitted_.set_blanks(fitted_.blanks() + 1);
    }
    return 0;
  }

  proto::Column Finish(const Table& table) const {
    proto::Column fitted = fitted_;
    fitted.set_name(table.name(column()));
    fitted.set_numeric(reader_.numeric);
    if (!is_categorical_) fitted.set_std(squares_ > 0 ? std::sqrt(squares_ / numbers_) : 1);
    return fitted;
  }

 private:
  CellReader reader_;
  bool is_categorical_;
  proto::Column fitted_;
  std::set<std::string> seen_;
  IdOrDateDetector detector_;
  double numbers_ = 0;
  double squares_ = 0;
};

std::string Describe(const proto::Column& column, std::string_view categories) {
  if (column.categories().empty()) {
    return absl::StrFormat("numbers, with mean %.5g and deviation %.5g%s", column.mean(),
                           column.std(),
                           column.blanks() == 0 ? "" : "; " + Count(column.blanks(), "blank"));
  }
  std::vector<std::string> names;
  for (const std::string& name : column.categories())
    names.push_back(name.empty() ? "blank" : Quoted(name));
  return absl::StrCat(column.categories_size(), " ", categories, ": ", Some(names),
                      WarnOfSpellings(column));
}

// Of a wide table's notes, keeps the first, and as many of those that matter most.
void Abridge(std::vector<std::string>& notes) {
  int64_t plain = 0;
  int64_t vital = 0;
  const size_t dropped = std::erase_if(notes, [&](const std::string& note) {
    const bool is_vital =
        absl::StrContains(note, "; warning: ") || absl::StrContains(note, ": the target; ");
    return ++(is_vital ? vital : plain) > kMostNotes;
  });
  if (dropped > 0) {
    notes.push_back(absl::StrCat("and ", Count(dropped, "more column"),
                                 ", which a run's preprocessing.json describes"));
  }
}

class TableFitter {
 public:
  TableFitter(const Table& table, const proto::Job& job)
      : table_(table),
        job_(job),
        split_(job.data().train()),
        roles_(table.width(), Role::kInput),
        is_listed_(table.width()),
        notes_(table.width()) {}

  absl::StatusOr<FittedTable> Run() && {
    RETURN_IF_ERROR(AssignRoles());
    ASSIGN_OR_RETURN(const Survey survey, TakeSurvey());
    ASSIGN_OR_RETURN(std::vector<ColumnFitter> targets, TargetFitters(survey));
    ASSIGN_OR_RETURN(std::vector<ColumnFitter> inputs, InputFitters(survey));
    ASSIGN_OR_RETURN(const std::vector<bool> held_out, HeldOut(survey.rows()));
    const RowFilter keeps = HasTargets(targets_);
    int64_t example = 0;
    RETURN_IF_ERROR(table_.ForEachRow("measuring the table", [&](const Row& row) {
      if (!keeps(row)) return absl::OkStatus();
      for (IdColumn& ids : ids_) ids.detector.See(row.cells[ids.place]);
      const bool trains = held_out.empty() || !held_out[example++];
      if (trains || targets[0].is_categorical()) RETURN_IF_ERROR(Show(row, targets));
      return trains ? Show(row, inputs) : absl::OkStatus();
    }));
    const int64_t rows = survey.rows() - std::ranges::count(held_out, true);
    for (const ColumnFitter& input : inputs) RETURN_IF_ERROR(AddInput(input, rows));
    for (const IdColumn& ids : ids_) AddIds(ids);
    for (const ColumnFitter& target : targets) RETURN_IF_ERROR(AddTarget(target));
    if (!table_.has_header()) preprocessing_.set_unnamed_columns(table_.used_width());
    std::erase(notes_, "");
    Abridge(notes_);
    return FittedTable{std::move(preprocessing_), std::move(notes_)};
  }

 private:
  enum class Role : uint8_t { kInput, kIgnored, kTarget, kIds };

  struct IdColumn {
    int place;
    proto::Embeddings settings;
    SeparatorDetector detector;
  };

  void Note(int column, std::string_view how) {
    notes_[column] = absl::StrCat("column ", Quoted(table_.name(column)), ": ", how);
  }

  CellReader ReaderOf(int column, bool numeric) const {
    return {column, numeric,
            [is_listed = is_listed_[column]](const std::string& /*cell*/) { return is_listed; }};
  }

  absl::Status AssignRoles() {
    for (const std::string& name : split_.categorical()) {
      ASSIGN_OR_RETURN(const int column, table_.FindByNameOrPlace(name));
      is_listed_[column] = true;
    }
    for (const std::string& name : split_.ignore()) {
      ASSIGN_OR_RETURN(const int column, table_.FindByNameOrPlace(name));
      roles_[column] = Role::kIgnored;
      is_listed_[column] = false;
      Note(column, "ignored");
      if (!table_.Has(name) && !table_.name(column).empty())
        preprocessing_.add_ignored(table_.name(column));
    }
    for (const std::string& name : split_.target()) {
      ASSIGN_OR_RETURN(const int column, table_.FindByNameOrPlace(name));
      if (table_.name(column).empty())
        return InputError("the target, at place ", name, ", has no name in the header; add one");
      if (std::exchange(roles_[column], Role::kTarget) == Role::kTarget)
        return InputError("'target' gives ", Quoted(table_.name(column)), " twice; remove one");
      targets_.push_back(ReaderOf(column, /*numeric=*/!is_listed_[column]));
    }
    for (const std::string& name : split_.ids()) {
      ASSIGN_OR_RETURN(const int column, table_.FindByNameOrPlace(name));
      if (table_.name(column).empty())
        return InputError("the ids, at place ", name, ", have no name in the header; add one");
      if (std::exchange(roles_[column], Role::kIds) != Role::kInput || is_listed_[column]) {
        return InputError("column ", Quoted(table_.name(column)),
                          " is under 'ids', and is listed a second time; remove one");
      }
      ids_.push_back({column, EmbeddingsOf(job_, name)});
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Survey> TakeSurvey() {
    std::vector<int> columns;
    for (int column = 0; column < table_.width(); ++column) {
      if (roles_[column] != Role::kIgnored && roles_[column] != Role::kIds)
        columns.push_back(column);
    }
    ASSIGN_OR_RETURN(Survey survey, Survey::Take(table_, columns, HasTargets(targets_)));
    bool is_settled = true;
    for (CellReader& target : targets_) {
      // "None" and "?" are then classes, not blanks.
      if (target.numeric && survey.words(target.column) > survey.numbers(target.column))
        target.numeric = is_settled = false;
    }
    if (is_settled) return survey;
    return Survey::Take(table_, columns, HasTargets(targets_));
  }

  absl::StatusOr<std::vector<ColumnFitter>> TargetFitters(const Survey& survey) {
    const bool has_classes = job_.loss() != proto::Job::MSE;
    std::vector<ColumnFitter> fitters;
    for (CellReader& target : targets_) {
      if (!target.numeric && !has_classes) {
        return InputError("the target ", Quoted(table_.name(target.column)),
                          " holds text; write 'loss: cross_entropy' to learn it as classes");
      }
      RETURN_IF_ERROR(target.TakeMark(survey));
      fitters.emplace_back(target, has_classes);
    }
    return fitters;
  }

  absl::StatusOr<std::vector<ColumnFitter>> InputFitters(const Survey& survey) {
    std::vector<ColumnFitter> fitters;
    for (int column = 0; column < table_.width(); ++column) {
      if (roles_[column] != Role::kInput) continue;
      const bool is_empty = survey.numbers(column) + survey.words(column) == 0;
      if (table_.name(column).empty()) {
        if (!is_empty)
          notes_[column] = absl::StrCat("column ", column + 1, " has no name: left out");
      } else if (is_empty) {
        Note(column, "all blank; left out");
      } else {
        CellReader reader =
            ReaderOf(column, is_listed_[column] ? survey.MarkOf(column).ok()
                                                : survey.numbers(column) >= survey.words(column));
        RETURN_IF_ERROR(reader.TakeMark(survey));
        fitters.emplace_back(reader, is_listed_[column] || !reader.numeric);
      }
    }
    // So that the order of named columns changes nothing.
    if (table_.has_header()) {
      std::ranges::sort(fitters, {}, [&](const ColumnFitter& fitter) {
        const std::string& name = table_.name(fitter.column());
        return std::pair(absl::AsciiStrToLower(name), name);
      });
    }
    if (!fitters.empty() || !ids_.empty()) return fitters;
    return InputError("no column but the target is left to learn from (", table_.Describe(), ")");
  }

  // By row; empty if none is.
  absl::StatusOr<std::vector<bool>> HeldOut(int64_t rows) const {
    if (!job_.data().eval().has_fraction()) return std::vector<bool>();
    std::vector<bool> held_out(rows);
    ASSIGN_OR_RETURN(const auto parts, Selection::HoldOut(rows, job_.data().eval().fraction()));
    for (int64_t i = 0; i < parts.second.size(); ++i) held_out[parts.second[i]] = true;
    return held_out;
  }

  absl::Status Show(const Row& row, std::vector<ColumnFitter>& fitters) {
    for (ColumnFitter& fitter : fitters) {
      category_bytes_ += fitter.See(row);
      if (category_bytes_ <= kMaxCategoryBytes) continue;
      return InputError(table_.Place(row.line, fitter.column()),
                        ": the categories pass the limit of ", Bytes(kMaxCategoryBytes),
                        " in all; list columns of long text under 'ignore'");
    }
    return absl::OkStatus();
  }

  absl::Status AddInput(const ColumnFitter& input, int64_t rows) {
    const proto::Column& column = *preprocessing_.add_columns() = input.Finish(table_);
    inputs_ += InputsOf(column);
    if (input.categories() > kMaxCategories || inputs_ > kMaxInputs) {
      return InputError(
          "column ", Quoted(column.name()), " passes the limit of ", Grouped(kMaxCategories),
          " categories, or of ", Grouped(kMaxInputs),
          " inputs in all; list it under 'ids' to learn a row for each, or under 'ignore'");
    }
    if (!is_listed_[input.column()] && input.categories() > std::max(kFewCategories, rows / 2)) {
      return InputError("column ", Quoted(column.name()),
                        " has another text in most rows, such as ", Quoted(column.categories(1)),
                        "; list it under 'ignore' if they are names or dates, or else under "
                        "'categorical' or 'ids'");
    }
    std::string note = Describe(column, "categories");
    if (!is_listed_[input.column()]) {
      note += input.is_categorical() ? WarnOfIdsOrDates(column, rows)
                                     : input.detector().Warning(column.name());
    }
    Note(input.column(), note);
    return absl::OkStatus();
  }

  void AddIds(const IdColumn& ids) {
    proto::IdColumn& column = *preprocessing_.add_ids();
    column.set_name(table_.name(ids.place));
    if (ids.settings.pooling() == proto::Embeddings::POOLING_UNSPECIFIED) {
      return Note(ids.place, ids.detector.sees_lists()
                                 ? "ids; warning: some cells look like lists, but each is read as "
                                   "one id; give the column 'pooling: mean' in 'model.embeddings'"
                                 : "ids");
    }
    const std::string& given = ids.settings.separator();
    column.set_separator(given.empty() ? ids.detector.separator() : given);
    Note(ids.place, "lists of ids, separated by " + Quoted(column.separator()));
  }

  absl::Status AddTarget(const ColumnFitter& fitter) {
    const bool is_alone = targets_.size() == 1;
    proto::Column& target =
        *(is_alone ? preprocessing_.mutable_target() : preprocessing_.add_targets());
    target = fitter.Finish(table_);
    auto& classes = *target.mutable_categories();
    const auto number = [](const std::string& text) { return ParseNumber(text, '.').value_or(0); };
    const auto is_fraction = [&](const std::string& text) {
      return number(text) != std::floor(number(text));
    };
    if (classes.size() > kMaxCategories ||
        (target.numeric() && std::ranges::any_of(classes, is_fraction))) {
      return InputError("the target ", Quoted(target.name()),
                        " has fractions, or too many values, to be classes; write 'loss: mse'");
    }
    if (classes.size() == 1)
      return InputError("the target ", Quoted(target.name()), " is ", Quoted(classes[0]),
                        " in every row; there is nothing to learn");
    if (!is_alone && classes.size() > 2) {
      return InputError("the target ", Quoted(target.name()), " has ", classes.size(),
                        " classes, but each of several may have only two; learn it alone");
    }
    std::sort(classes.begin(), classes.end(), [&](const std::string& a, const std::string& b) {
      return target.numeric() ? number(a) < number(b) : a < b;
    });
    if (is_alone) *preprocessing_.mutable_classes() = classes;
    Note(fitter.column(), "the target; " + Describe(target, "classes"));
    return absl::OkStatus();
  }

  const Table& table_;
  const proto::Job& job_;
  const proto::Data::Split& split_;
  std::vector<Role> roles_;         // By column.
  std::vector<bool> is_listed_;     // By column: whether it is under `categorical`.
  std::vector<std::string> notes_;  // By column.
  std::vector<CellReader> targets_;
  std::vector<IdColumn> ids_;
  int64_t category_bytes_ = 0;
  int64_t inputs_ = 0;
  proto::Preprocessing preprocessing_;
};

}  // namespace

absl::StatusOr<FittedTable> FitTable(const Table& table, const proto::Job& job) {
  return TableFitter(table, job).Run();
}

}  // namespace tally
