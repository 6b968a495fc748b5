#pragma once

#include <algorithm>

#include "proto/checkpoint.pb.h"
#include "proto/job.pb.h"
#include "server/results/best.h"

namespace tally {

// Cuts the learning rates when evaluations stop improving. See LrSchedule in proto/job.proto.
class Plateau {
 public:
  Plateau(const proto::Optimizer& optimizer, const proto::History& saved)
      : rules_(optimizer.schedule()), lr_(optimizer.lr()), state_(saved.plateau()) {
    if (!active() || !saved.has_plateau()) state_.set_factor(1);
  }

  void Save(proto::History& saved) const {
    if (active()) *saved.mutable_plateau() = state_;
  }

  bool active() const { return rules_.kind() == proto::LrSchedule::PLATEAU; }
  double factor() const { return state_.factor(); }

  void Add(const proto::EvaluationResult& result) {
    if (!active()) return;
    const double score = ScoreOf(result, rules_.by());
    const double margin =
        rules_.by() == proto::Job::LOSS ? -rules_.threshold() : rules_.threshold();
    const bool is_better = !state_.has_best() || score > state_.best() * (1 + margin);
    if (is_better) state_.set_best(score);
    state_.set_bad_evaluations(is_better || state_.cooldown() > 0 ? 0
                                                                  : state_.bad_evaluations() + 1);
    if (state_.cooldown() > 0) state_.set_cooldown(state_.cooldown() - 1);
    if (state_.bad_evaluations() <= rules_.patience()) return;
    const double cut = std::max(factor() * rules_.factor(), rules_.end());
    if ((factor() - cut) * lr_ > kLeastCut) state_.set_factor(cut);
    state_.set_cooldown(rules_.cooldown());
    state_.set_bad_evaluations(0);
  }

 private:
  static constexpr double kLeastCut = 1e-8;  // PyTorch's `eps`.

  proto::LrSchedule rules_;
  double lr_;
  proto::History::Plateau state_;
};

}  // namespace tally
