#include "job/metric_rules.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/errors.h"
#include "job/data_rules.h"
#include "job/preset_rules.h"

namespace tally {
namespace {

using Kind = Metric::Kind;

constexpr auto kNames = std::to_array<std::pair<std::string_view, Kind>>({
    {"loss", Kind::kLoss},
    {"accuracy", Kind::kAccuracy},
    {"precision", Kind::kPrecision},
    {"recall", Kind::kRecall},
    {"f1", Kind::kF1},
    {"auc", Kind::kAuc},
    {"confusion", Kind::kConfusion},
    {"mae", Kind::kMae},
    {"rmse", Kind::kRmse},
    {"perplexity", Kind::kPerplexity},
});

std::vector<std::string> KnownNames() {
  std::vector<std::string> names = {"top5"};
  for (const auto& [name, kind] : kNames) names.emplace_back(name);
  return names;
}

}  // namespace

std::optional<Metric> Metric::Parse(std::string_view name) {
  for (const auto& [known, kind] : kNames) {
    if (name == known) return Metric{kind};
  }
  int k = 0;
  if (absl::ConsumePrefix(&name, "top") && absl::SimpleAtoi(name, &k) && k > 0 &&
      name == absl::StrCat(k)) {
    return Metric{Kind::kTopK, k};
  }
  return std::nullopt;
}

void CheckHasEvaluation(const proto::Job& job, std::string_view key, const Checker& check) {
  check.That(HasEvaluation(job.data()) || !job.program().empty(), key,
             "needs evaluation; add 'eval: {fraction: 0.1}' to 'data'");
}

void CheckIsAmongMetrics(const proto::Job& job, proto::Job::Measure measure, std::string_view key,
                         const Checker& check) {
  if (measure != proto::Job::F1 && measure != proto::Job::AUC) return;
  const std::string name = measure == proto::Job::F1 ? "f1" : "auc";
  check.That(std::ranges::count(job.metrics(), name) > 0, key, "needs '", name, "' in 'metrics'");
}

void CheckMetricNames(const proto::Job& job, const Checker& check) {
  if (job.metrics().empty()) return;
  check.That(job.program().empty(), "metrics", "is for job files; a program passes 'score'");
  CheckHasEvaluation(job, "metrics", check);
  std::set<std::string_view> seen;
  for (const std::string& name : job.metrics()) {
    const std::optional<Metric> metric = Metric::Parse(name);
    if (!metric) {
      check.That(false, "metrics", "there is no metric ", Quoted(name), "; ",
                 Suggest(name, KnownNames()));
      return;
    }
    check.That(seen.insert(name).second, "metrics", "has ", name, " twice; remove one");
    if (IsLanguageModel(job.model())) {
      check.That(metric->is_from_totals(), "metrics", name,
                 " is not for a language model, which has loss, accuracy and perplexity");
    } else if (metric->kind == Kind::kPerplexity) {
      check.That(false, "metrics", "perplexity is for a language model; remove it");
    } else if (metric->kind == Kind::kMae || metric->kind == Kind::kRmse) {
      check.That(job.loss() == proto::Job::MSE, "metrics", name,
                 " is for 'loss: mse'; for classes, take f1, auc or confusion");
    } else if (metric->kind != Kind::kLoss) {
      check.That(job.loss() != proto::Job::MSE, "metrics", name,
                 " is for classes; with 'loss: mse', take mae or rmse");
    }
  }
}

}  // namespace tally
