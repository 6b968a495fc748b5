#include "server/history.h"

#include <algorithm>
#include <utility>

#include "common/json.h"
#include "nlohmann/json.hpp"

namespace tally {
namespace {

constexpr int64_t kStepsPerRecord = 100;

double MeanLoss(const Totals& totals) { return totals.loss / totals.weight; }

}  // namespace

std::string History::Record::JsonLine() const {
  Json line = {{"step", version.value()}, {"epoch", epoch}, {"loss", loss}};
  if (epoch_loss) line["train_loss"] = *epoch_loss;
  if (eval) line["eval"] = ToJson(*eval);
  return line.dump() + "\n";
}

void History::RecordStep(const Totals& totals, absl::Time now) {
  if (!disturbed_) {
    Speed& speed = step_.value() * 10 < schedule_.end().value() ? early_ : steady_;
    speed.examples += totals.examples;
    speed.time += now - last_step_at_;
  }
  disturbed_ = evaluating_;
  last_step_at_ = now;

  epoch_ = schedule_.EndsEpoch(step_) ? totals : epoch_ + totals;
  since_record_ = since_record_ + totals;
  const int64_t epoch = schedule_.EpochOf(step_) + 1;
  step_ = step_ + 1;
  const bool ends_epoch = schedule_.EndsEpoch(step_);
  if (!ends_epoch && step_.value() % kStepsPerRecord != 0) return;
  records_.push_back({step_, epoch, MeanLoss(std::exchange(since_record_, {}))});
  if (ends_epoch) records_.back().epoch_loss = MeanLoss(epoch_);
}

void History::EndEvaluation(const proto::EvaluationResult& result) {
  evaluating_ = false;
  last_eval_ = result;
  const auto record = std::ranges::find(records_, Version(result.step()), &Record::version);
  if (record != records_.end()) record->eval = result;
}

std::vector<History::Record> History::TakeRecords() {
  const auto waiting = std::ranges::find_if(records_, [&](const Record& record) {
    return evaluates_ && record.epoch_loss && !record.eval;
  });
  std::vector<Record> ready(records_.begin(), waiting);
  records_.erase(records_.begin(), waiting);
  return ready;
}

void History::Describe(proto::JobStatus& status) const {
  const int64_t steps = schedule_.end().value();
  status.set_step(step_.value());
  status.set_steps(steps);
  status.set_epochs(schedule_.epochs());
  status.set_epoch(std::min(schedule_.EpochOf(step_) + 1, schedule_.epochs()));
  status.set_examples(schedule_.ExamplesBefore(step_));
  if (last_eval_) *status.mutable_eval() = *last_eval_;
  if (step_ == Step(0)) return;

  status.set_train_loss(MeanLoss(epoch_));
  const Speed& speed = steady_.examples > 0 ? steady_ : early_;
  if (speed.time > absl::ZeroDuration()) {
    status.set_examples_per_second(static_cast<double>(speed.examples) /
                                   absl::ToDoubleSeconds(speed.time));
  }
  const absl::Duration per_step = (last_step_at_ - started_) / step_.value();
  status.set_seconds_left(absl::ToDoubleSeconds(per_step * (steps - step_.value())));
}

}  // namespace tally
