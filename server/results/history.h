#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/base/ids.h"
#include "common/numbers/floats.h"
#include "common/numbers/totals.h"
#include "common/protocol/plan.h"
#include "proto/checkpoint.pb.h"
#include "server/results/best.h"

namespace tally {

// What one part's steps and evaluations so far add up to: the losses, and the lines of
// metrics.jsonl. Like the weights, it does not depend on the cluster.
class History {
 public:
  // A line of metrics.jsonl.
  struct Record {
    Version version;
    int64_t epoch;                     // From 1.
    double loss;                       // The mean since the record before.
    std::optional<double> epoch_loss;  // At the end of an epoch.
    std::optional<proto::EvaluationResult> eval;
    std::map<std::string, double> metrics;  // Like `loss`.

    std::string JsonLine() const;
  };

  // Takes up what Save gave when the job was at `step`.
  History(const Plan& plan, int part, Step step, const proto::History& saved);
  proto::History Save(Step step) const;

  // The next step to be recorded, and so the present version.
  Step step() const { return step_; }
  // No step may be recorded meanwhile.
  bool awaits_evaluation() const { return evaluates_ && !eval_ && !fate_ && IsEvaluated(step_); }
  // The part ends at the present version.
  bool finished() const { return state() != proto::VariantStatus::TRAINING; }
  proto::VariantStatus::State state() const;
  // Ends a variant of a sweep, as halved or as diverged.
  void End(proto::VariantStatus::State fate) { fate_ = fate; }
  // If the job keeps its best.
  std::optional<Version> best() const;
  // The best evaluation if so, and otherwise the latest.
  const std::optional<proto::EvaluationResult>& ranked_eval() const;
  std::optional<double> train_loss() const;
  int64_t skipped_steps() const { return skipped_steps_; }
  const LoopState& loop_state() const { return loop_state_; }
  // Up to the present version.
  const Payload& earlier_lines() const { return lines_; }
  // With the present version's.
  Payload Lines() const;

  void RecordStep(const Totals& totals);
  void RecordEvaluation(const Totals& totals);
  // That of the present version, once, if it has one and that is complete.
  std::optional<Record> TakeRecord();

  // The first version from the present one that has yet to be evaluated, or else the last.
  Version NextHalt() const;

  void Describe(proto::JobStatus& status) const;

 private:
  bool IsEvaluated(Version version) const {
    return schedule_.EndsEpoch(version) || version == schedule_.end();
  }
  std::optional<Record> PresentRecord() const;
  void Adopt(const proto::EvaluationResult& result);

  Schedule schedule_;
  bool evaluates_;
  bool counts_correct_;
  bool skips_nonfinite_;

  Step step_;
  Totals epoch_;
  Totals since_line_;
  Payload lines_;
  std::optional<proto::EvaluationResult> earlier_eval_;
  Best earlier_best_;
  int64_t skipped_steps_;
  LoopState loop_state_;

  // Of the present version.
  std::optional<proto::EvaluationResult> eval_;
  Best best_;
  bool taken_ = false;
  std::optional<proto::VariantStatus::State> fate_;
};

}  // namespace tally
