#pragma once

#include <cstdint>
#include <utility>

#include "absl/time/time.h"
#include "common/base/ids.h"
#include "proto/status.pb.h"

namespace tally {

// Times the steps that this process sees. See `examples_per_second` in proto/status.proto.
class Throughput {
 public:
  explicit Throughput(Version end) : end_(end) {}

  void Start(absl::Time now) { started_ = last_step_at_ = now; }
  // The step in progress shares its time with an evaluation.
  void Disturb() { disturbed_ = true; }

  void OnStep(Step step, int64_t examples, absl::Time now) {
    if (!std::exchange(disturbed_, false)) {
      Stretch& stretch = step.value() * 10 < end_.value() ? early_ : steady_;
      stretch.examples += examples;
      stretch.time += now - last_step_at_;
    }
    last_step_at_ = now;
    ++steps_;
  }

  // After the status has its step.
  void Describe(proto::JobStatus& status) const {
    if (steps_ == 0) return;
    const Stretch& stretch = steady_.examples > 0 ? steady_ : early_;
    if (stretch.time > absl::ZeroDuration()) {
      status.set_examples_per_second(static_cast<double>(stretch.examples) /
                                     absl::ToDoubleSeconds(stretch.time));
    }
    const absl::Duration per_step = (last_step_at_ - started_) / steps_;
    status.set_seconds_left(absl::ToDoubleSeconds(per_step * (end_.value() - status.step())));
  }

 private:
  struct Stretch {
    int64_t examples = 0;
    absl::Duration time;
  };

  Version end_;
  absl::Time started_;
  absl::Time last_step_at_;
  int64_t steps_ = 0;
  bool disturbed_ = false;
  Stretch early_;   // In the first tenth of the run.
  Stretch steady_;  // After it.
};

}  // namespace tally
