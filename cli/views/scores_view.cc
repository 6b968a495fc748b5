#include "cli/views/scores_view.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/views/columns.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

using Names = std::vector<std::string>;
using Rows = std::vector<std::vector<std::string>>;

// A larger matrix would not fit a terminal.
constexpr int kMostClassesShown = 20;
constexpr size_t kMostMistakesShown = 20;
constexpr int64_t kLineWidth = 100;

Names ClassesOf(const proto::EvaluationResult& result, const proto::Preprocessing& preprocessing) {
  Names names;
  for (int i = 0; i < result.confusion_size(); ++i)
    names.push_back(i < preprocessing.classes_size() ? preprocessing.classes(i) : absl::StrCat(i));
  return names;
}

// In characters of UTF-8.
int64_t WidthOf(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

// The first column is flush left, and the others flush right.
std::string Align(const Rows& rows) {
  std::vector<int64_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], WidthOf(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - WidthOf(row[i]), ' ');
      text += i == 0 ? row[i] + gap : "  " + gap + row[i];
    }
    text += "\n";
  }
  return text;
}

// If `numbered`, columns are headed by numbers, which the rows explain.
std::string Matrix(const proto::EvaluationResult& result, const Names& classes, bool numbered) {
  Rows rows = {{"true \\ predicted"}};
  for (int i = 0; i < result.confusion_size(); ++i) {
    const std::string name = Printable(classes[i]);
    rows[0].push_back(numbered ? absl::StrCat(i) : name);
    auto& row = rows.emplace_back(1, numbered ? absl::StrFormat("%2d %s", i, name) : name);
    for (const int64_t count : result.confusion(i).counts()) row.push_back(absl::StrCat(count));
  }
  return Align(rows);
}

std::string CommonestMistakes(const proto::EvaluationResult& result, const Names& classes) {
  std::vector<std::tuple<int64_t, int, int>> mistakes;
  for (int truth = 0; truth < result.confusion_size(); ++truth) {
    for (int predicted = 0; predicted < result.confusion_size(); ++predicted) {
      const int64_t count = result.confusion(truth).counts(predicted);
      if (truth != predicted && count > 0) mistakes.emplace_back(-count, truth, predicted);
    }
  }
  if (mistakes.empty()) return "";
  std::ranges::sort(mistakes);
  mistakes.resize(std::min(mistakes.size(), kMostMistakesShown));
  Rows rows = {{"true", "predicted", "examples"}};
  for (const auto& [negated, truth, predicted] : mistakes)
    rows.push_back({classes[truth], classes[predicted], Grouped(-negated)});
  return Columns(rows) + "these are the commonest mistakes; --json has the whole matrix\n";
}

std::string Confusion(const proto::EvaluationResult& result, const Names& classes) {
  if (classes.empty()) return "";
  if (result.confusion_size() > kMostClassesShown) return CommonestMistakes(result, classes);
  const std::string named = Matrix(result, classes, /*numbered=*/false);
  const bool fits = WidthOf(named.substr(0, named.find('\n'))) <= kLineWidth;
  return "\n" + (fits ? named : Matrix(result, classes, /*numbered=*/true));
}

}  // namespace

std::string ScoresReport(const proto::EvaluationResult& result,
                         const proto::Preprocessing& preprocessing) {
  Rows rows = {{"metric", "value"}, {"loss", absl::StrFormat("%.6g", result.loss())}};
  if (result.has_accuracy())
    rows.push_back({"accuracy", absl::StrFormat("%.4f", result.accuracy())});
  // Those of classes are shares, and the others have units.
  for (const auto& [name, value] : std::map(result.metrics().begin(), result.metrics().end())) {
    rows.push_back({name, result.has_accuracy() ? absl::StrFormat("%.4f", value)
                                                : absl::StrFormat("%.7g", value)});
  }
  return Columns(rows) + Confusion(result, ClassesOf(result, preprocessing));
}

std::string ScoresJson(const proto::EvaluationResult& result,
                       const proto::Preprocessing& preprocessing) {
  Json object = ToJson(result);
  object.erase("ema");
  object["classes"] = ClassesOf(result, preprocessing);
  return JsonText(object);
}

}  // namespace tally
