#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/ids.h"
#include "common/schedule.h"
#include "common/totals.h"
#include "proto/status.pb.h"

namespace tally {

// What the steps and evaluations so far add up to: losses, speed and the lines of metrics.jsonl.
class History {
 public:
  // A line of metrics.jsonl. Like the weights, these do not depend on the cluster.
  struct Record {
    Version version;
    int64_t epoch;                     // From 1.
    double loss;                       // The mean since the record before.
    std::optional<double> epoch_loss;  // At the end of an epoch.
    std::optional<proto::EvaluationResult> eval;

    std::string JsonLine() const;
  };

  History(Schedule schedule, bool evaluates) : schedule_(schedule), evaluates_(evaluates) {}

  // The next step to be recorded.
  Step step() const { return step_; }

  void StartClock(absl::Time now) { started_ = last_step_at_ = now; }
  void RecordStep(const Totals& totals, absl::Time now);
  // Steps that overlap an evaluation do not count towards the speed.
  void BeginEvaluation() { evaluating_ = disturbed_ = true; }
  void EndEvaluation(const proto::EvaluationResult& result);

  // In order of version: a record waits for its evaluation, and later ones wait for it.
  std::vector<Record> TakeRecords();

  void Describe(proto::JobStatus& status) const;

 private:
  struct Speed {
    int64_t examples = 0;
    absl::Duration time;
  };

  Schedule schedule_;
  bool evaluates_;

  Step step_;
  Totals epoch_;
  Totals since_record_;
  std::deque<Record> records_;
  std::optional<proto::EvaluationResult> last_eval_;

  absl::Time started_;
  absl::Time last_step_at_;
  bool evaluating_ = false;
  bool disturbed_ = false;
  Speed early_;   // In the first tenth of the run.
  Speed steady_;  // After it.
};

}  // namespace tally
