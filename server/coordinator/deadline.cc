#include "server/coordinator/deadline.h"

#include <algorithm>

namespace tally {
namespace {

constexpr double kSlackSeconds = 1;
constexpr int kMostDoublings = 8;

}  // namespace

void Deadline::OnStep(absl::Time now) {
  steps_.Add(absl::ToDoubleSeconds(now - moved_at_));
  OnEvaluatedSlice(now);
}

void Deadline::OnEvaluatedSlice(absl::Time now) {
  Restart(now);
  misses_ = 0;
}

bool Deadline::Passed(absl::Time now, double planned, double guess) const {
  const double typical = steps_.count() > 0 ? steps_.Typical() : guess;
  const double allowed = 2 * std::max(typical, planned) + kSlackSeconds;
  return now - since_ > absl::Seconds(allowed * (1 << std::min(misses_, kMostDoublings)));
}

}  // namespace tally
