#pragma once

#include <optional>

#include "absl/time/time.h"
#include "proto/link.pb.h"
#include "server/coordinator/recent_times.h"

namespace tally {

// How fast a worker has lately computed, and whether it is benched: given no slices, for having
// held a step up.
class WorkerHealth {
 public:
  void OnPong(const proto::Pong::Worker& pong, absl::Time now);

  // Unknown until it has been timed a few times. A worker without slices is forgotten after a
  // while, and so gets another try.
  std::optional<double> seconds_per_slice() const;
  bool cut_off() const { return cut_off_; }

  // Each time soon after the last lasts twice as long, so a worker that seems fit and is not costs
  // less and less.
  void Bench(absl::Time now);
  void Unbench() { benched_ = false; }
  bool benched() const { return benched_; }
  absl::Time benched_at() const { return benched_at_; }
  // It has sat its time out, finished what it was stuck on, and reaches every shard.
  bool HasRecovered(absl::Time now) const;

 private:
  RecentTimes slices_;
  absl::Time timed_at_;
  bool busy_ = false;
  bool cut_off_ = false;

  bool benched_ = false;
  absl::Time benched_at_ = absl::InfinitePast();
  absl::Duration bench_time_;
};

}  // namespace tally
