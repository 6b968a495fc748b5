#include "server/optimizer/learning_rate.h"

#include <algorithm>
#include <cstdint>

#include "common/numbers/portable_math.h"

namespace tally {

double RateFactor(const proto::LrSchedule& rates, const Schedule& schedule, Step step) {
  const auto now = static_cast<double>(step.value());
  const auto in_steps = [&](double steps, double epochs) {
    return steps + epochs * static_cast<double>(schedule.steps_per_epoch());
  };
  const double warmup = in_steps(rates.warmup_steps(), rates.warmup_epochs());
  if (now < warmup) return (now + 1) / warmup;

  if (rates.kind() == proto::LrSchedule::STEP) {
    const double period = std::max(1.0, in_steps(rates.every_steps(), rates.every_epochs()));
    return portable::Pow(rates.gamma(), static_cast<int64_t>(now / period));
  }
  const bool is_cosine = rates.kind() == proto::LrSchedule::COSINE;
  if (!is_cosine && rates.kind() != proto::LrSchedule::LINEAR) return 1;
  const auto end = static_cast<double>(rates.steps());
  if (now >= end) return rates.end();
  const double done = (now - warmup) / (end - warmup);
  return rates.end() + (1 - rates.end()) * (is_cosine ? (1 + portable::CosPi(done)) / 2 : 1 - done);
}

}  // namespace tally
