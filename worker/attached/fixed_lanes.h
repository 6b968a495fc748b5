#pragma once

#include <cstdint>
#include <mutex>

#include "common/base/range.h"
#include "common/protocol/schedule.h"
#include "worker/workload.h"

namespace tally::attached {

// Deals slices to lanes ahead of time, for lanes that load their own data or add up their own
// gradients. The lanes get runs of neighbouring slices in turn, as long as an even share of the
// lease allows. Thread-safe.
class FixedLanes {
 public:
  FixedLanes(Schedule schedule, int lanes, int64_t longest_run)
      : schedule_(schedule), lanes_(lanes), longest_run_(longest_run) {}

  void OnLease(Range full_step, Range short_step);

  int LaneOf(SliceKey key) const;
  // The leased slices around a training slice that go to the same lane.
  Range RunOf(Step step, int64_t slice) const;

 private:
  Range LeaseOf(Step step) const;
  int64_t RunLength(Range lease) const;

  const Schedule schedule_;
  const int lanes_;
  const int64_t longest_run_;

  mutable std::mutex mutex_;
  Range full_lease_;
  Range short_lease_;
};

}  // namespace tally::attached
