#include "server/results/history.h"

#include <algorithm>
#include <utility>

#include "common/base/json.h"
#include "common/protocol/wire.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr int64_t kStepsPerRecord = 100;

double MeanLoss(const Totals& totals) { return totals.loss / totals.weight; }

}  // namespace

std::string History::Record::JsonLine() const {
  Json line = {{"step", version.value()}, {"epoch", epoch}, {"loss", loss}};
  if (epoch_loss) line["train_loss"] = *epoch_loss;
  if (!metrics.empty()) line["metrics"] = metrics;
  if (eval) line["eval"] = ToJson(*eval);
  return line.dump() + "\n";
}

History::History(const Plan& plan, int part, Step step, const proto::History& saved)
    : schedule_(plan.schedule),
      evaluates_(plan.message.eval_examples() > 0),
      counts_correct_(plan.parts[part].counts_correct),
      skips_nonfinite_(plan.parts[part].job.on_nonfinite() == proto::Job::SKIP),
      step_(saved.has_ending() ? Step(saved.ending().step()) : step),
      // Before the first step there are no totals.
      epoch_(Decode(saved.epoch()).value_or(Totals())),
      since_line_(Decode(saved.since_line()).value_or(Totals())),
      lines_(saved.metrics()),
      earlier_best_(plan.message, saved),
      skipped_steps_(saved.skipped_steps()),
      loop_state_(saved.state().begin(), saved.state().end()),
      best_(earlier_best_) {
  if (saved.has_eval()) earlier_eval_ = saved.eval();
  if (saved.ending().has_eval()) Adopt(saved.ending().eval());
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
  saved.mutable_state()->insert(loop_state_.begin(), loop_state_.end());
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

void History::RecordStep(const Totals& totals) {
  if (totals.nonfinite && !skips_nonfinite_) return End(proto::VariantStatus::DIVERGED);
  if (const std::optional<Record> record = PresentRecord()) {
    lines_.Append(record->JsonLine());
    since_line_ = {};
  }
  if (eval_) earlier_eval_ = std::exchange(eval_, std::nullopt);
  earlier_best_ = best_;
  if (schedule_.EndsEpoch(step_)) epoch_ = {};
  if (totals.nonfinite) {
    ++skipped_steps_;
  } else {
    Totals figures = totals;
    figures.changes.reset();
    epoch_ = epoch_ + figures;
    since_line_ = since_line_ + figures;
  }
  loop_state_ = totals.State();
  step_ = step_ + 1;
  taken_ = false;
}

void History::RecordEvaluation(const Totals& totals) {
  if (totals.nonfinite) return End(proto::VariantStatus::DIVERGED);
  proto::EvaluationResult result;
  result.set_step(step_.value());
  result.set_examples(totals.examples);
  result.set_loss(MeanLoss(totals));
  if (counts_correct_) result.set_accuracy(totals.correct / static_cast<double>(totals.examples));
  for (const auto& [name, mean] : totals.Means()) {
    if (name == "accuracy") {
      result.set_accuracy(mean);
    } else {
      (*result.mutable_metrics())[name] = mean;
    }
  }
  Adopt(result);
}

void History::Adopt(const proto::EvaluationResult& result) {
  eval_ = result;
  best_.Add(result);
}

proto::VariantStatus::State History::state() const {
  if (fate_) return *fate_;
  if (step_ == schedule_.end() && !awaits_evaluation()) return proto::VariantStatus::DONE;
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

std::optional<History::Record> History::PresentRecord() const {
  const bool ends_epoch = schedule_.EndsEpoch(step_);
  if (step_ == Step(0) || (!ends_epoch && step_.value() % kStepsPerRecord != 0)) {
    return std::nullopt;
  }
  return Record{step_,
                schedule_.EpochOf(step_ - 1) + 1,
                MeanLoss(since_line_),
                ends_epoch ? std::optional(MeanLoss(epoch_)) : std::nullopt,
                eval_,
                since_line_.Means()};
}

std::optional<History::Record> History::TakeRecord() {
  if (awaits_evaluation() || std::exchange(taken_, true)) return std::nullopt;
  return PresentRecord();
}

Version History::NextHalt() const {
  if (!evaluates_) return schedule_.end();
  if (awaits_evaluation() || finished()) return step_;
  return std::min(Version((schedule_.EpochOf(step_) + 1) * schedule_.steps_per_epoch()),
                  schedule_.end());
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
  if (!best_.result()) return;
  *status.mutable_best() = *best_.result();
  if (finished()) *status.mutable_eval() = status.best();
}

}  // namespace tally
