#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "proto/checkpoint.pb.h"
#include "proto/job.pb.h"
#include "proto/status.pb.h"

namespace tally {

// Higher is better.
inline double ScoreOf(const proto::EvaluationResult& result, proto::Job::Measure measure) {
  if (measure == proto::Job::F1 || measure == proto::Job::AUC) {
    const auto found = result.metrics().find(measure == proto::Job::F1 ? "f1" : "auc");
    return found == result.metrics().end() ? -HUGE_VAL : found->second;
  }
  return measure == proto::Job::ACCURACY ? result.accuracy() : -result.loss();
}

// The best of a job's evaluations so far. See `keep_best` and `patience` in proto/job.proto.
class Best {
 public:
  Best(const proto::Plan& plan, const proto::History& saved)
      : metric_(plan.program().best_metric()),
        measure_(plan.job().keep_best()),
        patience_(plan.job().patience()),
        since_(saved.since_best()) {
    if (saved.has_best()) result_ = saved.best();
  }

  void Save(proto::History& saved) const {
    if (result_) *saved.mutable_best() = *result_;
    saved.set_since_best(since_);
  }

  // Of equals, the first stays the best.
  void Add(const proto::EvaluationResult& result) {
    if (measure_ == proto::Job::MEASURE_UNSPECIFIED) return;
    if (!result_ || Score(result) > Score(*result_)) {
      result_ = result;
      since_ = 0;
    } else {
      ++since_;
    }
  }

  // Nothing if the job does not keep its best.
  const std::optional<proto::EvaluationResult>& result() const { return result_; }
  bool out_of_patience() const { return patience_ > 0 && since_ >= patience_; }

 private:
  double Score(const proto::EvaluationResult& result) const {
    if (metric_.empty()) return ScoreOf(result, measure_);
    const auto found = result.metrics().find(metric_);
    if (found == result.metrics().end() || std::isnan(found->second)) return -HUGE_VAL;
    return measure_ == proto::Job::ACCURACY ? found->second : -found->second;
  }

  std::string metric_;
  proto::Job::Measure measure_;
  int64_t patience_;
  std::optional<proto::EvaluationResult> result_;
  int64_t since_;
};

}  // namespace tally
