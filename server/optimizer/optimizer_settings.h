#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/ids.h"
#include "common/numbers/totals.h"
#include "common/protocol/plan.h"
#include "proto/plan.pb.h"
#include "server/optimizer/rule_choice.h"

namespace tally {

// One model's optimizer, in the one form that shards read: for each group of tensors its kind, its
// options, and its numbers by step.
class OptimizerSettings {
 public:
  using Groups = google::protobuf::RepeatedPtrField<proto::ParamGroup>;

  // An attached program has `registered` its groups, in place of the optimizer's own numbers and
  // schedule. Fails on a kind that this release does not know.
  static absl::StatusOr<OptimizerSettings> Resolve(proto::Optimizer optimizer,
                                                   const Groups& registered = {},
                                                   std::optional<double> ema_decay = std::nullopt);

  // Those of a plan that is no sweep.
  static absl::StatusOr<OptimizerSettings> Of(const Plan& plan);

  // The job's. Its schedule and `catch_up` hold for all groups.
  const proto::Optimizer& options() const { return options_; }
  // A group's kind, and the options that never change.
  const proto::Optimizer& OptionsOf(int group) const;
  std::optional<double> ema_decay() const { return ema_decay_; }

  // What each chunk keeps: the most that any group needs, and then the average.
  size_t moments() const { return moments_; }
  bool keeps_scalars() const { return keeps_scalars_; }

  bool HasGroup(int group) const { return group >= 0 && group < std::ssize(groups_); }
  // Whether it has the tensor's group, and can update the tensor.
  bool Suits(const proto::Tensor& tensor) const;

  // The numbers of a group, as `Tensor.group` counts them, without `update` and `catch_up`. `rate`
  // is the schedule's factor. What a program's loop has set, as `totals` say, goes before all else.
  Hyperparameters At(int group, Step step, double rate, const Totals& totals) const;

 private:
  proto::Optimizer options_;
  std::vector<proto::ParamGroup> groups_;
  std::optional<double> ema_decay_;
  size_t moments_ = 0;
  bool keeps_scalars_ = false;
};

}  // namespace tally
