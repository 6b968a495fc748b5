#include "common/protocol/schedule.h"

#include <algorithm>

namespace tally {

Range Slicing::Slice(int64_t index) const {
  const auto start = [&](int64_t i) {
    return i * (examples_ / count_) + std::min(i, examples_ % count_);
  };
  return {start(index), start(index + 1)};
}

std::set<int64_t> Slicing::Sizes() const {
  if (count_ == 0) return {};
  return {Slice(0).size(), Slice(count_ - 1).size()};
}

bool Schedule::EndsEpoch(Version version) const {
  return version == end() || (version.value() > 0 && version.value() % steps_per_epoch() == 0);
}

int64_t Schedule::ExamplesBefore(Step step) const {
  return EpochOf(step) * options_.examples + FirstPosition(step);
}

Slicing Schedule::SlicesOf(Step step) const {
  return {std::min(options_.global, options_.examples - FirstPosition(step)), options_.slice};
}

Range Schedule::Positions(Step step, int64_t slice) const {
  const Range within = SlicesOf(step).Slice(slice);
  return {FirstPosition(step) + within.lo, FirstPosition(step) + within.hi};
}

int64_t Schedule::FirstPosition(Step step) const {
  return step.value() % steps_per_epoch() * options_.global;
}

}  // namespace tally
