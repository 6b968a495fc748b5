#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/protocol/plan.h"
#include "proto/link.pb.h"
#include "proto/preprocessing.pb.h"
#include "server/results/evaluation.h"
#include "server/results/history.h"

namespace tally {

// The histories of all of a job's parts, which take their steps together: how they rank, and which
// of them go on. A job that is no sweep has one.
class RunHistory {
 public:
  // `checkpoint` may be null. Keeps a reference to `plan`.
  RunHistory(const Plan& plan, const proto::Manifest* checkpoint);
  void Save(proto::Manifest& manifest) const;

  int size() const { return static_cast<int>(parts_.size()); }
  History& operator[](int part) { return parts_[part]; }
  const History& operator[](int part) const { return parts_[part]; }
  // Empty if the job is no sweep.
  const std::string& NameOf(int part) const { return plan_->parts[part].name; }

  // The next step to be recorded, and so the present version.
  Step step() const { return step_; }
  // Those that have not finished.
  std::vector<int> Live() const;
  bool finished() const;
  bool awaits_evaluation() const;
  // Best first: those that got furthest, and among them, those that score highest.
  std::vector<int> Ranking() const;
  // The part of that name, or without one the best. It must have a model.
  absl::StatusOr<int> Choose(const std::string& name) const;

  // By part.
  void RecordStep(absl::Span<const Totals> totals, absl::Span<const History::StepFigures> figures);
  // Takes that of the weights, and then any of their average, each complete. Halves the sweep if it
  // is time to.
  absl::Status RecordEvaluations(absl::Span<const Evaluation> evaluations,
                                 const proto::Preprocessing& preprocessing);

  // Shards make no version beyond one that has yet to be evaluated, or to have its hooks. So none
  // is skipped, none needs keeping, and a checkpoint lacks no evaluation or decision but its own.
  proto::Limit Limit() const;

  void Describe(proto::JobStatus& status) const;

 private:
  absl::StatusOr<proto::EvaluationResult> ResultOf(const Evaluation& evaluation, int part,
                                                   const proto::Preprocessing& preprocessing) const;
  void Halve();

  const Plan* plan_;
  Step step_;
  std::vector<History> parts_;
};

}  // namespace tally
