#include "server/results/history.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/base/json.h"
#include "common/protocol/wire.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

double MeanLoss(const Totals& totals) { return totals.loss / totals.weight; }

void AddFigure(const std::string& name, double value, proto::EvaluationResult& result) {
  if (!std::isfinite(value)) return;
  if (name == "accuracy") {
    result.set_accuracy(value);
  } else if (name == "loss" && std::isnan(result.loss())) {
    result.set_loss(value);
  } else {
    (*result.mutable_metrics())[name] = value;
  }
}

// A confusion matrix is too long for every line.
Json ForLine(proto::EvaluationResult result) {
  result.clear_confusion();
  Json object = ToJson(result);
  object.erase("confusion");
  object.erase("ema");
  if (result.has_ema()) object["ema"] = ForLine(result.ema());
  return object;
}

}  // namespace

std::string History::Record::JsonLine() const {
  Json line = {{"step", version.value()}, {"epoch", epoch}, {"loss", loss}};
  if (epoch_loss) line["train_loss"] = *epoch_loss;
  if (last_step.lr) line["lr"] = *last_step.lr;
  if (last_step.gradient_norm) line["gradient_norm"] = *last_step.gradient_norm;
  if (!metrics.empty()) line["metrics"] = metrics;
  if (eval) line["eval"] = ForLine(*eval);
  return line.dump() + "\n";
}

History::History(const Plan& plan, int part, Step step, const proto::History& saved)
    : schedule_(plan.schedule),
      intervals_(&plan.intervals),
      counts_correct_(plan.parts[part].counts_correct),
      skips_nonfinite_(plan.parts[part].job.on_nonfinite() == proto::Job::SKIP),
      step_(saved.has_ending() ? Step(saved.ending().step()) : step),
      // Before the first step there are no totals.
      epoch_(Decode(saved.epoch()).value_or(Totals())),
      since_line_(Decode(saved.since_line()).value_or(Totals())),
      lines_(saved.metrics()),
      earlier_best_(plan.message, saved),
      earlier_plateau_(plan.parts[part].job.optimizer(), saved),
      skipped_steps_(saved.skipped_steps()),
      earlier_loop_state_(saved.state().begin(), saved.state().end()),
      logged_(saved.logged().begin(), saved.logged().end()),
      best_(earlier_best_),
      plateau_(earlier_plateau_),
      loop_state_(earlier_loop_state_) {
  if (saved.has_lr()) last_step_.lr = saved.lr();
  if (saved.has_gradient_norm()) last_step_.gradient_norm = gradient_norm_ = saved.gradient_norm();
  if (saved.has_eval()) earlier_eval_ = saved.eval();
  if (saved.ending().has_eval()) RecordEvaluation(saved.ending().eval());
  if (saved.has_ending()) fate_ = saved.ending().state();
}

proto::History History::Save(Step step) const {
  proto::History saved;
  saved.set_metrics(std::string(lines_));
  Encode(epoch_, *saved.mutable_epoch());
  Encode(since_line_, *saved.mutable_since_line());
  if (earlier_eval_) *saved.mutable_eval() = *earlier_eval_;
  earlier_best_.Save(saved);
  saved.set_skipped_steps(skipped_steps_);
  earlier_plateau_.Save(saved);
  saved.mutable_state()->insert(earlier_loop_state_.begin(), earlier_loop_state_.end());
  saved.mutable_logged()->insert(logged_.begin(), logged_.end());
  if (last_step_.lr) saved.set_lr(*last_step_.lr);
  if (last_step_.gradient_norm) saved.set_gradient_norm(*last_step_.gradient_norm);
  if (step_ < step) {
    proto::History::Ending& ending = *saved.mutable_ending();
    ending.set_step(step_.value());
    ending.set_state(state());
    if (eval_) *ending.mutable_eval() = *eval_;
  }
  return saved;
}

Payload History::Lines() const {
  Payload lines = lines_;
  if (const std::optional<Record> record = PresentRecord()) lines.Append(record->JsonLine());
  return lines;
}

void History::RecordStep(const Totals& totals, StepFigures figures) {
  if (totals.nonfinite && !skips_nonfinite_) return End(proto::VariantStatus::DIVERGED);
  if (const std::optional<Record> record = PresentRecord()) {
    lines_.Append(record->JsonLine());
    since_line_ = {};
  }
  if (eval_) earlier_eval_ = std::exchange(eval_, std::nullopt);
  earlier_best_ = best_;
  if (plateau_.active()) earlier_plateau_ = plateau_;
  decision_.reset();
  if (schedule_.EndsEpoch(step_)) epoch_ = {};
  if (totals.nonfinite) {
    ++skipped_steps_;
  } else {
    Totals sums = totals;
    sums.changes.reset();
    epoch_ = epoch_ + sums;
    since_line_ = since_line_ + sums;
    for (const auto& [name, mean] : sums.Means()) logged_[name] = mean;
  }
  loop_state_ = earlier_loop_state_ = totals.State();
  last_step_ = figures;
  if (figures.gradient_norm) gradient_norm_ = figures.gradient_norm;
  step_ = step_ + 1;
  taken_ = false;
}

proto::EvaluationResult History::MeansOf(const Totals& evaluation) const {
  proto::EvaluationResult result;
  result.set_step(step_.value());
  result.set_examples(evaluation.examples);
  result.set_loss(MeanLoss(evaluation));
  if (counts_correct_)
    result.set_accuracy(evaluation.correct / static_cast<double>(evaluation.examples));
  for (const auto& [name, mean] : evaluation.Means()) AddFigure(name, mean, result);
  return result;
}

void History::RecordEvaluation(proto::EvaluationResult result) {
  eval_ = std::move(result);
  if (!awaits_hooks()) Judge();
}

void History::RecordDecision(const proto::Decision& decision) {
  decision_ = decision;
  loop_state_ = {decision.state().begin(), decision.state().end()};
  for (const auto& [name, value] : decision.logged()) {
    if (std::isfinite(value)) logged_[name] = value;
  }
  if (!eval_) return;
  for (const auto& [name, value] : decision.scores()) AddFigure(name, value, *eval_);
  for (const auto& [name, value] : decision.ema_scores())
    AddFigure(name, value, *eval_->mutable_ema());
  Judge();
}

void History::Judge() {
  best_.Add(*eval_);
  plateau_.Add(*eval_);
}

proto::VariantStatus::State History::state() const {
  if (fate_) return *fate_;
  if (awaits_evaluation() || awaits_hooks()) return proto::VariantStatus::TRAINING;
  if (step_ == schedule_.end() || (decision_ && decision_->stop()))
    return proto::VariantStatus::DONE;
  return best_.out_of_patience() ? proto::VariantStatus::OUT_OF_PATIENCE
                                 : proto::VariantStatus::TRAINING;
}

const std::optional<proto::EvaluationResult>& History::ranked_eval() const {
  if (best_.result()) return best_.result();
  return eval_ ? eval_ : earlier_eval_;
}

std::optional<double> History::train_loss() const {
  return epoch_.weight > 0 ? std::optional(MeanLoss(epoch_)) : std::nullopt;
}

std::optional<Version> History::best() const {
  return best_.result() ? std::optional(Version(best_.result()->step())) : std::nullopt;
}

History::Record History::Present() const {
  Record record{step_,
                schedule_.EpochOf(std::max(step_ - 1, Step(0))) + 1,
                MeanLoss(since_line_),
                schedule_.EndsEpoch(step_) ? std::optional(MeanLoss(epoch_)) : std::nullopt,
                eval_,
                since_line_.Means(),
                last_step_};
  if (!decision_) return record;
  for (const auto& [name, value] : decision_->logged()) record.metrics[name] = value;
  return record;
}

std::optional<History::Record> History::PresentRecord() const {
  const bool hooks_want_one =
      step_ > Step(0) && decision_ && (decision_->stop() || !decision_->logged().empty());
  return hooks_want_one || intervals_->HasLine(step_) ? std::optional(Present()) : std::nullopt;
}

std::optional<History::Record> History::TakeRecord() {
  if (awaits_evaluation() || awaits_hooks() || std::exchange(taken_, true)) return std::nullopt;
  return PresentRecord();
}

Version History::NextHalt() const {
  return awaits_evaluation() || awaits_hooks() || finished() ? step_ : intervals_->NextPause(step_);
}

void History::Describe(proto::JobStatus& status) const {
  status.set_step(step_.value());
  status.set_steps(schedule_.end().value());
  status.set_epochs(schedule_.epochs());
  const Step latest = finished() ? std::max(step_ - 1, Step(0)) : step_;
  status.set_epoch(std::min(schedule_.EpochOf(latest) + 1, schedule_.epochs()));
  status.set_examples(schedule_.ExamplesBefore(step_));
  if (const auto& latest = eval_ ? eval_ : earlier_eval_) *status.mutable_eval() = *latest;
  if (const std::optional<double> loss = train_loss()) status.set_train_loss(*loss);
  for (const auto& [name, mean] : epoch_.Means()) (*status.mutable_train_metrics())[name] = mean;
  status.set_skipped_steps(skipped_steps_);
  if (last_step_.lr) status.set_lr(*last_step_.lr);
  if (gradient_norm_) status.set_gradient_norm(*gradient_norm_);
  status.mutable_logged()->insert(logged_.begin(), logged_.end());
  status.set_stopped_by_hook(decision_ && decision_->stop());
  if (!best_.result()) return;
  *status.mutable_best() = *best_.result();
  if (finished()) *status.mutable_eval() = status.best();
}

}  // namespace tally
