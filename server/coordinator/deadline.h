#pragma once

#include "absl/time/time.h"
#include "server/coordinator/recent_times.h"

namespace tally {

// Decides when the workers have kept the job waiting too long. It learns how long a step takes, so
// a job whose slices take minutes needs no setting. A false alarm costs only repeated work.
class Deadline {
 public:
  // The job has moved.
  void OnStep(absl::Time now);
  void OnEvaluatedSlice(absl::Time now);
  // The wait so far was not for the workers.
  void Restart(absl::Time now) { moved_at_ = since_ = now; }
  // The leases are new, and their holders get the whole time.
  void Extend(absl::Time now) { since_ = now; }
  // Slices have been taken from a worker. The next gets longer, so that some worker can finish.
  void OnMissed() { ++misses_; }

  // `planned` is the seconds that the leases should take, as far as that is known. `guess` stands
  // for those of a step until one has been timed.
  bool Passed(absl::Time now, double planned, double guess) const;
  // Whether one has passed since the job last moved.
  bool missed() const { return misses_ > 0; }

 private:
  absl::Time moved_at_;
  absl::Time since_;
  RecentTimes steps_;
  int misses_ = 0;
};

}  // namespace tally
