#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/ids.h"
#include "common/numbers/totals.h"
#include "proto/plan.pb.h"
#include "server/optimizer/update_rules.h"

namespace tally {

// One model's optimizer, in the one form that shards read: a kind, and for each group of tensors
// its numbers by step.
class OptimizerSettings {
 public:
  using Groups = google::protobuf::RepeatedPtrField<proto::ParamGroup>;

  // An attached program has `registered` its groups, in place of the optimizer's own numbers and
  // schedule. Fails on a kind that this release does not know.
  static absl::StatusOr<OptimizerSettings> Resolve(proto::Optimizer optimizer,
                                                   const Groups& registered = {},
                                                   std::optional<double> ema_decay = std::nullopt);

  // Its kind, and the options that never change.
  const proto::Optimizer& options() const { return options_; }
  size_t moments() const { return CountMoments(options_); }
  bool HasGroup(int group) const { return group >= 0 && group < std::ssize(groups_); }

  // The numbers of a group, as `Tensor.group` counts them, without `update` and `catch_up`. `rate`
  // is the schedule's factor. What a program's loop has set, as `totals` say, goes before all else.
  Hyperparameters At(int group, Step step, double rate, const Totals& totals) const;

 private:
  proto::Optimizer options_;
  std::vector<proto::ParamGroup> groups_;
};

}  // namespace tally
