#include "server/optimizer/optimizer_settings.h"

#include <algorithm>
#include <utility>

#include "common/protocol/wire.h"
#include "server/optimizer/loop_changes.h"

namespace tally {
namespace {

proto::ParamGroup ConstantGroup(const proto::Optimizer& optimizer, double lr, double weight_decay) {
  proto::ParamGroup group;
  group.add_lr(lr);
  group.add_weight_decay(weight_decay);
  group.add_momentum(optimizer.momentum());
  if (optimizer.betas_size() > 0) group.add_beta1(optimizer.betas(0));
  if (optimizer.betas_size() > 1) group.add_beta2(optimizer.betas(1));
  group.add_eps(optimizer.eps());
  group.add_alpha(optimizer.alpha());
  group.set_nesterov(optimizer.nesterov());
  return group;
}

}  // namespace

absl::StatusOr<OptimizerSettings> OptimizerSettings::Resolve(proto::Optimizer optimizer,
                                                             const Groups& registered,
                                                             std::optional<double> ema_decay) {
  OptimizerSettings settings;
  std::vector<proto::ParamGroup>& groups = settings.groups_;
  groups.push_back(ConstantGroup(optimizer, optimizer.lr(), optimizer.weight_decay()));
  if (registered.empty()) {
    for (const proto::Optimizer::Group& group : optimizer.groups()) {
      if (const proto::Optimizer& own = group.optimizer(); group.has_optimizer()) {
        *groups.emplace_back(ConstantGroup(own, own.lr(), own.weight_decay())).mutable_optimizer() =
            own;
      } else {
        groups.push_back(ConstantGroup(optimizer, group.lr(), group.weight_decay()));
      }
    }
  } else {
    groups.insert(groups.end(), registered.begin(), registered.end());
    optimizer.clear_schedule();
  }
  settings.options_ = std::move(optimizer);
  for (int group = 0; settings.HasGroup(group); ++group) {
    const int moments = CountMoments(settings.OptionsOf(group));
    if (moments < 0)
      return Malformed("a part of the model has no optimizer that this release knows");
    settings.moments_ = std::max<size_t>(settings.moments_, moments);
    settings.keeps_scalars_ = settings.keeps_scalars_ || KeepsScalar(settings.OptionsOf(group));
  }
  settings.ema_decay_ = ema_decay;
  if (ema_decay) ++settings.moments_;
  return settings;
}

absl::StatusOr<OptimizerSettings> OptimizerSettings::Of(const Plan& plan) {
  const proto::Job& job = plan.job();
  return Resolve(job.optimizer(), plan.message.program().groups(),
                 job.has_ema() ? std::optional(job.ema().decay()) : std::nullopt);
}

const proto::Optimizer& OptimizerSettings::OptionsOf(int group) const {
  return groups_[group].has_optimizer() ? groups_[group].optimizer() : options_;
}

bool OptimizerSettings::Suits(const proto::Tensor& tensor) const {
  if (!HasGroup(tensor.group())) return false;
  return tensor.frozen() || tensor.role() != proto::Tensor::PARAMETER ||
         CanUpdate(OptionsOf(tensor.group()), tensor);
}

Hyperparameters OptimizerSettings::At(int group, Step step, double rate,
                                      const Totals& totals) const {
  const proto::ParamGroup& own = groups_[group];
  const auto now = [&](std::string_view name, const auto& list) {
    return SettingByHand(totals, group - 1, name).value_or(ValueAt(list, step));
  };
  return {.lr = rate * now("lr", own.lr()),
          .weight_decay = now("weight_decay", own.weight_decay()),
          .momentum = now("momentum", own.momentum()),
          .beta1 = now("beta1", own.beta1()),
          .beta2 = now("beta2", own.beta2()),
          .eps = now("eps", own.eps()),
          .alpha = now("alpha", own.alpha()),
          .nesterov = own.nesterov()};
}

}  // namespace tally
