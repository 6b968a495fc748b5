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
#include "server/results/plateau.h"

namespace tally {

// What one part's steps and evaluations so far add up to: the losses, and the lines of
// metrics.jsonl. Like the weights, it does not depend on the cluster.
class History {
 public:
  // What the coordinator knows of a step, besides its totals.
  struct StepFigures {
    std::optional<double> lr;
    std::optional<double> gradient_norm;
  };

  // A line of metrics.jsonl.
  struct Record {
    Version version;
    int64_t epoch;                     // From 1.
    double loss;                       // The mean since the record before.
    std::optional<double> epoch_loss;  // At the end of an epoch.
    std::optional<proto::EvaluationResult> eval;
    std::map<std::string, double> metrics;  // Like `loss`, and what hooks have logged.
    StepFigures last_step;

    std::string JsonLine() const;
  };

  // Takes up what Save gave when the job was at `step`. Keeps a reference to `plan`.
  History(const Plan& plan, int part, Step step, const proto::History& saved);
  proto::History Save(Step step) const;

  // The next step to be recorded, and so the present version.
  Step step() const { return step_; }
  // No step may be recorded while it awaits either. Hooks come second, and see the evaluation.
  bool awaits_evaluation() const { return !eval_ && !fate_ && intervals_->Evaluates(step_); }
  bool awaits_hooks() const {
    return !decision_ && !awaits_evaluation() && intervals_->RunsHooks(step_);
  }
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
  // What the next step begins with.
  const LoopState& loop_state() const { return loop_state_; }
  const Plateau& plateau() const { return plateau_; }
  // Up to the present version.
  const Payload& earlier_lines() const { return lines_; }
  // With the present version's.
  Payload Lines() const;

  void RecordStep(const Totals& totals, StepFigures figures = {});
  // The figures that are means over the evaluation's examples.
  proto::EvaluationResult MeansOf(const Totals& evaluation) const;
  void RecordEvaluation(proto::EvaluationResult result);
  void RecordDecision(const proto::Decision& decision);
  // The present version's figures so far, whether or not it gets a line.
  Record Present() const;
  // That of the present version, once, if it has one and that is complete.
  std::optional<Record> TakeRecord();

  // The first version from the present one that training has yet to pause at.
  Version NextHalt() const;

  void Describe(proto::JobStatus& status) const;

 private:
  std::optional<Record> PresentRecord() const;
  // Takes the evaluation into account, once it has all of its figures.
  void Judge();

  Schedule schedule_;
  const Intervals* intervals_;
  bool counts_correct_;
  bool skips_nonfinite_;

  Step step_;
  Totals epoch_;
  Totals since_line_;
  Payload lines_;
  std::optional<proto::EvaluationResult> earlier_eval_;
  Best earlier_best_;
  Plateau earlier_plateau_;
  int64_t skipped_steps_;
  LoopState earlier_loop_state_;
  StepFigures last_step_;
  std::optional<double> gradient_norm_;  // The latest.
  std::map<std::string, double> logged_;

  // Of the present version.
  std::optional<proto::EvaluationResult> eval_;
  std::optional<proto::Decision> decision_;
  Best best_;
  Plateau plateau_;
  LoopState loop_state_;
  bool taken_ = false;
  std::optional<proto::VariantStatus::State> fate_;
};

}  // namespace tally
