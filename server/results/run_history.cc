#include "server/results/run_history.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "common/base/errors.h"
#include "job/sweep.h"
#include "model/metrics.h"

namespace tally {

RunHistory::RunHistory(const Plan& plan, const proto::Manifest* checkpoint) : plan_(&plan) {
  const proto::Manifest& saved =
      checkpoint == nullptr ? proto::Manifest::default_instance() : *checkpoint;
  step_ = Step(saved.id().version());
  for (int part = 0; part < plan.num_parts(); ++part) {
    const bool is_later = part > 0 && part <= saved.more_histories_size();
    parts_.emplace_back(plan, part, step_,
                        is_later ? saved.more_histories(part - 1) : saved.history());
  }
}

void RunHistory::Save(proto::Manifest& manifest) const {
  *manifest.mutable_history() = parts_[0].Save(step_);
  for (int part = 1; part < size(); ++part)
    *manifest.add_more_histories() = parts_[part].Save(step_);
}

std::vector<int> RunHistory::Live() const {
  std::vector<int> live;
  for (int part = 0; part < size(); ++part) {
    if (!parts_[part].finished()) live.push_back(part);
  }
  return live;
}

bool RunHistory::finished() const { return std::ranges::all_of(parts_, &History::finished); }

bool RunHistory::awaits_evaluation() const {
  return std::ranges::any_of(parts_, &History::awaits_evaluation);
}

std::vector<int> RunHistory::Ranking() const {
  const auto merit = [&](int part) {
    const History& history = parts_[part];
    const proto::VariantStatus::State state = history.state();
    // Running out of patience is a way to finish, and no mark against the best that was reached.
    const bool dropped_out =
        state == proto::VariantStatus::HALVED || state == proto::VariantStatus::DIVERGED;
    const auto& ranked_eval = history.ranked_eval();
    return std::tuple(state != proto::VariantStatus::DIVERGED, !dropped_out,
                      dropped_out ? history.step() : Step(),
                      ranked_eval ? ScoreOf(*ranked_eval, plan_->job().sweep().rank_by())
                                  : -history.train_loss().value_or(HUGE_VAL));
  };
  std::vector<int> ranking(size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::stable_sort(ranking, std::greater(), merit);
  return ranking;
}

absl::StatusOr<int> RunHistory::Choose(const std::string& name) const {
  std::vector<std::string> names;
  for (const proto::Variant& variant : plan_->message.variants()) names.push_back(variant.name());
  absl::StatusOr<int> part = name.empty() ? Ranking()[0] : FindVariant(name, names);
  if (!part.ok() || parts_[*part].state() != proto::VariantStatus::DIVERGED) return part;
  return InputError("variant ", NameOf(*part), " has diverged, and has no model; choose another");
}

void RunHistory::RecordStep(absl::Span<const Totals> totals,
                            absl::Span<const History::StepFigures> figures) {
  for (const int part : Live()) parts_[part].RecordStep(totals[part], figures[part]);
  step_ = step_ + 1;
}

absl::StatusOr<proto::EvaluationResult> RunHistory::ResultOf(
    const Evaluation& evaluation, int part, const proto::Preprocessing& preprocessing) const {
  proto::EvaluationResult result = parts_[part].MeansOf(evaluation.Sum(part));
  const proto::Job& job = plan_->parts[part].job;
  const std::vector<Payload>& outputs = evaluation.OutputsOf(part);
  const std::vector<std::string> summaries(outputs.begin(), outputs.end());
  RETURN_IF_ERROR(AddMetrics(job, preprocessing, summaries, result));
  return result;
}

absl::Status RunHistory::RecordEvaluations(absl::Span<const Evaluation> evaluations,
                                           const proto::Preprocessing& preprocessing) {
  for (const int part : Live()) {
    const auto has_diverged = [&](const Evaluation& each) { return each.Sum(part).nonfinite; };
    if (std::ranges::any_of(evaluations, has_diverged)) {
      parts_[part].End(proto::VariantStatus::DIVERGED);
      continue;
    }
    ASSIGN_OR_RETURN(proto::EvaluationResult result, ResultOf(evaluations[0], part, preprocessing));
    if (evaluations.size() > 1) {
      ASSIGN_OR_RETURN(*result.mutable_ema(), ResultOf(evaluations[1], part, preprocessing));
    }
    parts_[part].RecordEvaluation(std::move(result));
  }
  const proto::Sweep& sweep = plan_->job().sweep();
  if (sweep.has_halving() && plan_->schedule.EpochOf(step_) % sweep.halving().every_epochs() == 0)
    Halve();
  return absl::OkStatus();
}

void RunHistory::Halve() {
  // 0.1 * 30 is a little above 3.
  const double share = plan_->job().sweep().halving().keep() * static_cast<double>(Live().size());
  auto places = std::max<int64_t>(1, static_cast<int64_t>(std::ceil(share - 1e-9)));
  for (const int part : Ranking()) {
    if (!parts_[part].finished() && places-- <= 0) parts_[part].End(proto::VariantStatus::HALVED);
  }
}

proto::Limit RunHistory::Limit() const {
  proto::Limit limit;
  limit.set_version(step_.value());
  for (const History& history : parts_) {
    proto::Limit::Part& part = *limit.add_parts();
    if (const std::optional<Version> best = history.best()) part.set_best(best->value());
    if (history.plateau().active()) part.set_rate(history.plateau().factor());
    part.set_stopped(history.finished() && plan_->parts_end_alone);
    if (!history.finished()) limit.set_version(history.NextHalt().value());
  }
  return limit;
}

void RunHistory::Describe(proto::JobStatus& status) const {
  const std::vector<int> ranking = Ranking();
  parts_[ranking[0]].Describe(status);
  if (!plan_->has_variants) return;
  status.set_step(step_.value());
  status.set_examples(plan_->schedule.ExamplesBefore(step_));
  if (!finished()) status.set_epoch(std::min(plan_->schedule.EpochOf(step_) + 1, status.epochs()));
  for (const int part : ranking) {
    const History& history = parts_[part];
    proto::VariantStatus& variant = *status.add_variants();
    variant.set_name(NameOf(part));
    variant.set_settings(plan_->message.variants(part).settings());
    variant.set_state(history.state());
    variant.set_step(history.step().value());
    if (const std::optional<double> loss = history.train_loss()) variant.set_train_loss(*loss);
    if (const auto& ranked_eval = history.ranked_eval()) *variant.mutable_eval() = *ranked_eval;
  }
}

}  // namespace tally
