#include "server/results/ranking.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "data/table/csv.h"

namespace tally {

std::vector<std::vector<std::string>> RankingRows(const proto::JobStatus& status, int digits) {
  std::set<std::string> metrics;
  for (const proto::VariantStatus& variant : status.variants()) {
    for (const auto& [name, value] : variant.eval().metrics()) metrics.insert(name);
  }
  std::vector<std::vector<std::string>> rows = {
      {"rank", "variant", "state", "steps", "train_loss", "eval_loss", "accuracy"}};
  rows[0].insert(rows[0].end(), metrics.begin(), metrics.end());
  rows[0].emplace_back("settings");
  const auto figure = [&](bool known, double value) {
    return known ? absl::StrFormat("%.*g", digits, value) : "";
  };
  for (const proto::VariantStatus& variant : status.variants()) {
    const proto::EvaluationResult& eval = variant.eval();
    rows.push_back(
        {absl::StrCat(rows.size()), variant.name(),
         absl::AsciiStrToLower(proto::VariantStatus::State_Name(variant.state())),
         absl::StrCat(variant.step()), figure(variant.has_train_loss(), variant.train_loss()),
         figure(variant.has_eval(), eval.loss()), figure(eval.has_accuracy(), eval.accuracy())});
    for (const std::string& name : metrics)
      rows.back().push_back(eval.metrics().contains(name) ? figure(true, eval.metrics().at(name))
                                                          : "");
    rows.back().push_back(variant.settings());
  }
  return rows;
}

std::string RankingCsv(const proto::JobStatus& status) {
  std::string text;
  for (std::vector<std::string>& row : RankingRows(status, 9)) {
    for (std::string& cell : row) cell = CsvCell(cell);
    absl::StrAppend(&text, absl::StrJoin(row, ","), "\n");
  }
  return text;
}

}  // namespace tally
