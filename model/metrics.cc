#include "model/metrics.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "common/numbers/portable_math.h"
#include "job/metric_rules.h"
#include "job/preset_rules.h"
#include "model/slice_summary.h"

namespace tally {
namespace {

using Form = SliceSummary::Form;
using Kind = Metric::Kind;
using Task = SliceSummary::Task;

// The matrix is part of the status, and of checkpoints.
constexpr int64_t kMaxConfusionClasses = 100;
// Server 0 holds and ranks them, while training waits.
constexpr int64_t kMaxScores = 10'000'000;
// A slice's summary is one message.
constexpr int64_t kMaxSummaryBytes = int64_t{32} << 20;
constexpr int64_t kMaxBytesOfSummaries = int64_t{1} << 30;

Metric MetricOf(std::string_view name) { return Metric::Parse(name).value_or(Metric{Kind::kLoss}); }

bool HasAuc(const proto::Job& job) { return std::ranges::count(job.metrics(), "auc") > 0; }

bool NeedsSummaries(const proto::Job& job) {
  return !job.metrics().empty() && !IsLanguageModel(job.model());
}

Form FormOf(const proto::Job& job, const EvaluationShape& shape) {
  return Form::Of(job.loss(), shape.has_labels, shape.examples, shape.outputs, HasAuc(job));
}

// Why a metric cannot be had of such outputs, if it cannot.
std::optional<std::string> Obstacle(const Metric& metric, const Form& form) {
  const Kind kind = metric.kind;
  if (metric.is_from_totals()) return std::nullopt;
  if ((kind == Kind::kMae || kind == Kind::kRmse) != form.Is(Task::kRegression))
    return "does not suit the loss";
  if ((kind == Kind::kTopK || kind == Kind::kConfusion) && !form.Is(Task::kOneClass)) {
    return absl::StrCat("needs one class for each example, but the targets are ", form.width,
                        " yes-or-no answers");
  }
  if (kind == Kind::kTopK && metric.k >= form.width)
    return absl::StrCat("is always 1 with ", form.width, " classes");
  if (kind == Kind::kConfusion && form.width > kMaxConfusionClasses) {
    return absl::StrCat("takes at most ", kMaxConfusionClasses, " classes, and there are ",
                        Grouped(form.width));
  }
  if (kind == Kind::kAuc && form.examples * form.scores_per_example() > kMaxScores) {
    return absl::StrCat("ranks at most ", Grouped(kMaxScores), " scores, and there are ",
                        Grouped(form.scores_per_example()), " for each of ",
                        Count(form.examples, "example"));
  }
  return std::nullopt;
}

double Ratio(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// Of one class or label.
struct Outcomes {
  int64_t actual = 0;
  int64_t predicted = 0;
  int64_t both = 0;

  double Measure(Kind kind) const {
    if (kind == Kind::kF1) return Ratio(2 * both, actual + predicted);
    return Ratio(both, kind == Kind::kPrecision ? predicted : actual);
  }
};

// Of two classes, the second. Of more, those that occur or are predicted. Of labels, all.
std::map<int64_t, Outcomes> CountOutcomes(const SliceSummary& set) {
  std::map<int64_t, Outcomes> outcomes;
  for (const SliceSummary::Choice& choice : set.choices) {
    ++outcomes[choice.label].actual;
    ++outcomes[choice.predicted].predicted;
    if (choice.label == choice.predicted) ++outcomes[choice.label].both;
  }
  if (set.form.is_binary()) return {{1, outcomes[1]}};
  for (int64_t label = 0; set.form.Is(Task::kManyLabels) && label < set.form.width; ++label) {
    Outcomes& counted = outcomes[label];
    for (int64_t i = label; i < std::ssize(set.answers); i += set.form.width) {
      const bool actual = (set.answers[i] & SliceSummary::kTrue) != 0;
      const bool predicted = (set.answers[i] & SliceSummary::kPredicted) != 0;
      counted.actual += actual ? 1 : 0;
      counted.predicted += predicted ? 1 : 0;
      counted.both += actual && predicted ? 1 : 0;
    }
  }
  return outcomes;
}

double MacroAverage(Kind kind, const SliceSummary& set) {
  const std::map<int64_t, Outcomes> outcomes = CountOutcomes(set);
  double sum = 0;
  for (const auto& [label, counted] : outcomes) sum += counted.Measure(kind);
  return sum / static_cast<double>(outcomes.size());
}

// The chance that a positive example scores above a negative one, where a tie counts half.
std::optional<double> AucOf(const SliceSummary& set, int64_t column) {
  const int64_t width = set.form.scores_per_example();
  std::vector<float> positives;
  std::vector<float> negatives;
  for (int64_t example = 0; example < set.form.examples; ++example) {
    const int64_t i = example * width + column;
    const bool is_positive =
        set.form.Is(Task::kManyLabels)
            ? (set.answers[i] & SliceSummary::kTrue) != 0
            : set.choices[example].label == (set.form.is_binary() ? 1 : column);
    (is_positive ? positives : negatives).push_back(set.scores[i]);
  }
  if (positives.empty() || negatives.empty()) return std::nullopt;
  std::ranges::sort(positives);
  std::ranges::sort(negatives);
  int64_t half_wins = 0;
  int64_t below = 0;
  int64_t not_above = 0;
  for (const float score : positives) {
    while (below < std::ssize(negatives) && negatives[below] < score) ++below;
    while (not_above < std::ssize(negatives) && negatives[not_above] <= score) ++not_above;
    half_wins += below + not_above;
  }
  return Ratio(half_wins, 2 * std::ssize(positives) * std::ssize(negatives));
}

// The mean over the classes that have one.
std::optional<double> Auc(const SliceSummary& set) {
  double sum = 0;
  int count = 0;
  for (int64_t column = 0; column < set.form.scores_per_example(); ++column) {
    if (const std::optional<double> auc = AucOf(set, column)) {
      sum += *auc;
      ++count;
    }
  }
  return count == 0 ? std::nullopt : std::optional(sum / count);
}

double TopK(int k, const SliceSummary& set) {
  const auto is_within = [k](const SliceSummary::Choice& choice) { return choice.rank < k; };
  return Ratio(std::ranges::count_if(set.choices, is_within), set.form.examples);
}

void SetConfusion(const SliceSummary& set, proto::EvaluationResult& result) {
  result.clear_confusion();
  const auto classes = static_cast<int>(set.form.width);
  for (int i = 0; i < classes; ++i) result.add_confusion()->mutable_counts()->Resize(classes, 0);
  for (const SliceSummary::Choice& choice : set.choices)
    ++(*result.mutable_confusion(choice.label)->mutable_counts())[choice.predicted];
}

// The model has learnt a table's targets as (x - mean) / std.
void AddErrors(const std::string& name, Kind kind, const SliceSummary& set,
               const proto::Preprocessing& preprocessing, proto::EvaluationResult& result) {
  const auto examples = static_cast<double>(set.form.examples);
  double sum = 0;
  for (int i = 0; i < set.form.width; ++i) {
    double error = kind == Kind::kMae ? set.errors[i].absolute / examples
                                      : std::sqrt(set.errors[i].squared / examples);
    if (i < preprocessing.targets_size()) {
      error *= preprocessing.targets(i).std();
      (*result.mutable_metrics())[absl::StrCat(name, "_", preprocessing.targets(i).name())] = error;
    } else if (preprocessing.has_target()) {
      error *= preprocessing.target().std();
    }
    sum += error;
  }
  (*result.mutable_metrics())[name] = sum / static_cast<double>(set.form.width);
}

}  // namespace

std::vector<std::string> MetricsThatSuit(const proto::Job& job, const EvaluationShape& shape) {
  if (IsLanguageModel(job.model())) return {"perplexity"};
  const Form form = FormOf(job, shape);
  if (form.Is(Task::kRegression)) return {"mae", "rmse"};
  std::vector<std::string> names = {"precision", "recall", "f1", "auc"};
  if (form.Is(Task::kManyLabels)) return names;
  if (form.width > 5) names.emplace_back("top5");
  names.emplace_back("confusion");
  return names;
}

absl::Status CheckMetrics(const proto::Job& job, const EvaluationShape& shape) {
  if (!NeedsSummaries(job)) return absl::OkStatus();
  Form form = FormOf(job, shape);
  for (const std::string& name : job.metrics()) {
    if (const std::optional<std::string> obstacle = Obstacle(MetricOf(name), form))
      return FieldError("metrics", name, " ", *obstacle, "; remove it");
  }
  const int64_t slices = CeilDiv(shape.examples, job.batch().slice());
  form.examples = std::min(shape.examples, job.batch().slice());
  if (form.Bytes() > kMaxSummaryBytes) {
    return FieldError("metrics", "they need ", Bytes(form.Bytes()), " of each slice, and may take ",
                      Bytes(kMaxSummaryBytes), "; lower 'batch.slice', or remove them");
  }
  if (form.Bytes() * slices > kMaxBytesOfSummaries) {
    return FieldError("metrics", "they need ", Bytes(form.Bytes() * slices),
                      " of each evaluation, and may take ", Bytes(kMaxBytesOfSummaries),
                      "; evaluate on fewer examples, or remove them");
  }
  return absl::OkStatus();
}

absl::Status CheckAucIsDefined(const proto::Job& job, int64_t examples,
                               absl::FunctionRef<absl::Status(Range, Batch&)> load) {
  if (!HasAuc(job)) return absl::OkStatus();
  const auto is_yes = [](float value) { return value > 0.5F; };
  Batch first;
  Batch other;
  RETURN_IF_ERROR(load({0, 1}, first));
  for (int64_t example = 1; example < examples; ++example) {
    RETURN_IF_ERROR(load({example, example + 1}, other));
    if (other.labels != first.labels ||
        !std::ranges::equal(other.values, first.values, {}, is_yes, is_yes)) {
      return absl::OkStatus();
    }
  }
  return FieldError("metrics",
                    "auc compares classes, but all evaluation examples are of the same one; "
                    "evaluate on more of them, or remove it");
}

std::string SummarizeSlice(const proto::Job& job, const Batch& batch,
                           absl::Span<const float> outputs) {
  if (!NeedsSummaries(job)) return "";
  return SliceSummary::Of(job.loss(), batch, outputs, HasAuc(job)).Encode();
}

absl::Status AddMetrics(const proto::Job& job, const proto::Preprocessing& preprocessing,
                        absl::Span<const std::string> summaries, proto::EvaluationResult& result) {
  if (IsLanguageModel(job.model()))
    (*result.mutable_metrics())["perplexity"] = portable::Exp(result.loss());
  if (!NeedsSummaries(job) || summaries.empty()) return absl::OkStatus();
  SliceSummary set;
  for (const std::string& summary : summaries) RETURN_IF_ERROR(set.Append(summary));
  auto& metrics = *result.mutable_metrics();
  for (const std::string& name : job.metrics()) {
    const Metric metric = MetricOf(name);
    if (const std::optional<std::string> obstacle = Obstacle(metric, set.form)) {
      return absl::DataLossError(
          absl::StrCat("by the summaries of the evaluated slices, ", name, " ", *obstacle));
    }
    switch (metric.kind) {
      case Kind::kLoss:
      case Kind::kAccuracy:
      case Kind::kPerplexity:
        break;
      case Kind::kPrecision:
      case Kind::kRecall:
      case Kind::kF1:
        metrics[name] = MacroAverage(metric.kind, set);
        break;
      case Kind::kAuc:
        if (const std::optional<double> auc = Auc(set)) metrics[name] = *auc;
        break;
      case Kind::kTopK:
        metrics[name] = TopK(metric.k, set);
        break;
      case Kind::kConfusion:
        SetConfusion(set, result);
        break;
      case Kind::kMae:
      case Kind::kRmse:
        AddErrors(name, metric.kind, set, preprocessing, result);
        break;
    }
  }
  return absl::OkStatus();
}

}  // namespace tally
