#include "model/slice_summary.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/base/range.h"
#include "common/numbers/portable_math.h"

namespace tally {
namespace {

using Choice = SliceSummary::Choice;
using Task = SliceSummary::Task;
using Row = absl::Span<const float>;

// Small enough that Form::Bytes cannot overflow.
constexpr int64_t kMaxCount = int64_t{1} << 30;

// Among equal outputs the first is preferred, as for accuracy.
Choice ChoiceOf(Row outputs, int32_t label) {
  Choice choice{label, 0, 0};
  for (int32_t i = 0; i < std::ssize(outputs); ++i) {
    if (outputs[i] > outputs[choice.predicted]) choice.predicted = i;
    if (outputs[i] > outputs[label] || (outputs[i] == outputs[label] && i < label)) ++choice.rank;
  }
  return choice;
}

// They rank examples as the softmax does, whose probabilities would round to 1 and tie.
void AppendLogOdds(Row logits, int32_t largest, std::vector<float>& scores) {
  const double most = logits[largest];
  std::vector<double> shares;
  double others = 0;
  for (int32_t i = 0; i < std::ssize(logits); ++i) {
    shares.push_back(portable::Exp(logits[i] - most));
    if (i != largest) others += shares.back();
  }
  for (int32_t i = 0; i < std::ssize(logits); ++i) {
    const double rest = i == largest ? others : 1 + (others - shares[i]);
    scores.push_back(static_cast<float>(logits[i] - most - portable::Log(rest)));
  }
}

void AddClass(proto::Job::Loss loss, Row outputs, int32_t label, SliceSummary& summary) {
  const Choice choice = summary.choices.emplace_back(ChoiceOf(outputs, label));
  if (summary.form.has_scores == 0) return;
  if (summary.form.is_binary()) {
    summary.scores.push_back(outputs[1] - outputs[0]);
  } else if (loss == proto::Job::CROSS_ENTROPY) {
    AppendLogOdds(outputs, choice.predicted, summary.scores);
  } else {
    summary.scores.insert(summary.scores.end(), outputs.begin(), outputs.end());
  }
}

void AddAnswers(Row outputs, Row targets, SliceSummary& summary) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    summary.answers.push_back((targets[i] > 0.5F ? SliceSummary::kTrue : 0) |
                              (outputs[i] > 0 ? SliceSummary::kPredicted : 0));
    if (summary.form.has_scores != 0) summary.scores.push_back(outputs[i]);
  }
}

void AddErrors(Row outputs, Row targets, SliceSummary& summary) {
  summary.errors.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double error = double{outputs[i]} - targets[i];
    summary.errors[i].absolute += std::abs(error);
    summary.errors[i].squared += error * error;
  }
}

template <typename T>
void Put(const T* values, size_t count, std::string& bytes) {
  if (count > 0) bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

// Appends `count` values to `list`, and returns them. `bytes` must hold that many.
template <typename T>
absl::Span<const T> Take(int64_t count, std::string_view& bytes, std::vector<T>& list) {
  if (count == 0) return {};
  const size_t first = list.size();
  list.resize(first + count);
  bytes.copy(reinterpret_cast<char*>(&list[first]), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
  return absl::MakeConstSpan(list).subspan(first);
}

absl::Status Malformed() {
  return absl::DataLossError("the summary of an evaluated slice is malformed");
}

}  // namespace

SliceSummary::Form SliceSummary::Form::Of(proto::Job::Loss loss, bool has_labels, int64_t examples,
                                          int64_t outputs, bool has_scores) {
  if (loss == proto::Job::MSE) return {static_cast<int64_t>(Task::kRegression), examples, outputs};
  const Task task = has_labels || outputs == 1 ? Task::kOneClass : Task::kManyLabels;
  return {static_cast<int64_t>(task), examples, std::max<int64_t>(outputs, 2), has_scores ? 1 : 0};
}

int64_t SliceSummary::Form::Bytes() const {
  const int64_t of_task = Is(Task::kOneClass)     ? examples * int64_t{sizeof(Choice)}
                          : Is(Task::kManyLabels) ? examples * width
                                                  : width * int64_t{sizeof(Errors)};
  return int64_t{sizeof(Form)} + of_task + examples * scores_per_example() * int64_t{sizeof(float)};
}

SliceSummary SliceSummary::Of(proto::Job::Loss loss, const Batch& batch,
                              absl::Span<const float> outputs, bool with_scores) {
  const int64_t width = std::ssize(outputs) / batch.size;
  const bool has_labels = !batch.labels.empty();
  SliceSummary summary{Form::Of(loss, has_labels, batch.size, width, with_scores)};
  for (int64_t example = 0; example < batch.size; ++example) {
    const Row row = outputs.subspan(example * width, width);
    if (has_labels) {
      AddClass(loss, row, batch.labels[example], summary);
      continue;
    }
    const Row targets = Row(batch.values).subspan(example * width, width);
    if (summary.form.Is(Task::kRegression)) {
      AddErrors(row, targets, summary);
    } else if (summary.form.Is(Task::kManyLabels)) {
      AddAnswers(row, targets, summary);
    } else {
      AddClass(loss, {0.0F, row[0]}, targets[0] > 0.5F ? 1 : 0, summary);
    }
  }
  // The loss tells of outputs that are not finite. Scores must only have an order.
  std::ranges::replace_if(summary.scores, [](float score) { return std::isnan(score); }, 0.0F);
  return summary;
}

std::string SliceSummary::Encode() const {
  std::string bytes;
  Put(&form, 1, bytes);
  Put(choices.data(), choices.size(), bytes);
  Put(answers.data(), answers.size(), bytes);
  Put(errors.data(), errors.size(), bytes);
  Put(scores.data(), scores.size(), bytes);
  return bytes;
}

absl::Status SliceSummary::Append(std::string_view bytes) {
  Form next;
  if (bytes.size() < sizeof(next)) return Malformed();
  std::memcpy(&next, bytes.data(), sizeof(next));
  constexpr Range kCounts{1, kMaxCount + 1};
  if (!Range{0, static_cast<int64_t>(Task::kRegression) + 1}.Contains(next.task) ||
      !kCounts.Contains(next.examples) || !kCounts.Contains(next.width) ||
      next.Bytes() != std::ssize(bytes)) {
    return Malformed();
  }
  if (form.examples == 0) form = {next.task, 0, next.width, next.has_scores};
  if (next.task != form.task || next.width != form.width || next.has_scores != form.has_scores)
    return Malformed();
  form.examples += next.examples;
  bytes.remove_prefix(sizeof(next));

  if (form.Is(Task::kOneClass)) {
    const Range classes{0, form.width};
    for (const Choice& choice : Take(next.examples, bytes, choices)) {
      if (!classes.Contains(choice.label) || !classes.Contains(choice.predicted))
        return Malformed();
    }
  } else if (form.Is(Task::kManyLabels)) {
    Take(next.examples * form.width, bytes, answers);
  } else {
    std::vector<Errors> more;
    Take(form.width, bytes, more);
    errors.resize(form.width);
    for (int64_t i = 0; i < form.width; ++i) {
      errors[i].absolute += more[i].absolute;
      errors[i].squared += more[i].squared;
    }
  }
  const Row added = Take(next.examples * form.scores_per_example(), bytes, scores);
  if (std::ranges::any_of(added, [](float score) { return std::isnan(score); })) return Malformed();
  return absl::OkStatus();
}

}  // namespace tally
