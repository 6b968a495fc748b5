#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/time/time.h"
#include "proto/status.pb.h"

namespace tally {

// Splits a worker's time among what it does. See StepTime in proto/status.proto.
class Stopwatch {
 public:
  // Shares of the time, which add up to 1; or to 0 for time that is no step's.
  struct Activity {
    double data = 0;
    double compute = 0;
    double push = 0;
    double wait = 0;
  };

  void Switch(Activity activity, absl::Time now) {
    const double seconds = absl::ToDoubleSeconds(now - std::exchange(since_, now));
    const Activity past = std::exchange(activity_, activity);
    spent_ = {spent_.data + seconds * past.data, spent_.compute + seconds * past.compute,
              spent_.push + seconds * past.push, spent_.wait + seconds * past.wait};
  }

  // The first step does not count, since everything is cold in it.
  void OnStep() {
    if (++steps_ == 0) spent_ = {};
    in_whole_steps_ = spent_;
  }

  void Report(proto::StepTime& time) const {
    const auto steps = static_cast<double>(std::max<int64_t>(steps_, 1));
    time.set_data(in_whole_steps_.data / steps);
    time.set_compute(in_whole_steps_.compute / steps);
    time.set_push(in_whole_steps_.push / steps);
    time.set_wait(in_whole_steps_.wait / steps);
  }

 private:
  Activity activity_;
  absl::Time since_;
  Activity spent_;  // Seconds.
  Activity in_whole_steps_;
  int64_t steps_ = -1;
};

}  // namespace tally
