#include "job/optimizer_rules.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tally {
namespace {

using proto::LrSchedule;
using proto::Optimizer;

constexpr int kMaxGroups = 1000;

// Whether the optimizer's kind has a setting. If it does not, the setting must not be given.
bool Takes(const Optimizer& optimizer, std::string_view key, bool given,
           std::initializer_list<Optimizer::Kind> kinds, const Checker& check) {
  if (std::ranges::count(kinds, optimizer.kind()) > 0) return true;
  std::vector<std::string> names;
  for (const auto kind : kinds) names.push_back(absl::AsciiStrToLower(Optimizer::Kind_Name(kind)));
  check.That(!given, key, "is for ", absl::StrJoin(names, ", "), "; remove it, or change 'kind'");
  return false;
}

void ResolveSettingsOfKind(Optimizer& optimizer, const Checker& check) {
  const auto takes = [&](std::string_view key, bool given, auto... kinds) {
    return Takes(optimizer, key, given, {kinds...}, check);
  };
  if (takes("momentum", optimizer.has_momentum(), Optimizer::SGD, Optimizer::RMSPROP)) {
    optimizer.set_momentum(optimizer.momentum());
    check.NotNegative(optimizer.momentum(), "momentum");
  }
  if (takes("nesterov", optimizer.has_nesterov(), Optimizer::SGD)) {
    optimizer.set_nesterov(optimizer.nesterov());
    check.That(!optimizer.nesterov() || optimizer.momentum() > 0, "nesterov",
               "needs a 'momentum' above 0");
  }
  if (takes("betas", !optimizer.betas().empty(), Optimizer::ADAM, Optimizer::ADAMW)) {
    if (optimizer.betas().empty()) {
      for (const double beta : {0.9, 0.999}) optimizer.add_betas(beta);
    }
    const auto is_beta = [](double beta) { return beta >= 0 && beta < 1; };
    check.That(optimizer.betas_size() == 2 && std::ranges::all_of(optimizer.betas(), is_beta),
               "betas", "expected two numbers, each at least 0 and below 1, such as [0.9, 0.999]");
  }
  if (takes("eps", optimizer.has_eps(), Optimizer::ADAM, Optimizer::ADAMW, Optimizer::RMSPROP,
            Optimizer::ADAGRAD)) {
    if (!optimizer.has_eps()) {
      optimizer.set_eps(optimizer.kind() == Optimizer::ADAGRAD ? 1e-10 : 1e-8);
    }
    check.NotNegative(optimizer.eps(), "eps");
  }
  if (takes("alpha", optimizer.has_alpha(), Optimizer::RMSPROP)) {
    if (!optimizer.has_alpha()) optimizer.set_alpha(0.99);
    check.Fraction(optimizer.alpha(), "alpha");
  }
}

void Resolve(Optimizer::Group& group, const Optimizer& optimizer, const Checker& check) {
  check.Given(!group.match().empty(), "match", R"(["*_norm", "*.bias"])");
  check.Given(group.has_lr() || group.has_weight_decay(), "weight_decay", "0");
  if (!group.has_lr()) group.set_lr(optimizer.lr());
  if (!group.has_weight_decay()) group.set_weight_decay(optimizer.weight_decay());
  check.NotNegative(group.lr(), "lr");
  check.NotNegative(group.weight_decay(), "weight_decay");
}

void ResolvePlateau(LrSchedule& schedule, const Checker& check) {
  if (schedule.kind() != LrSchedule::PLATEAU) {
    check.That(!schedule.has_factor() && !schedule.has_patience() && !schedule.has_threshold() &&
                   !schedule.has_cooldown() && schedule.by() == proto::Job::MEASURE_UNSPECIFIED,
               "",
               "'factor', 'patience', 'threshold', 'cooldown' and 'by' are for 'kind: plateau'");
    return;
  }
  if (!schedule.has_factor()) schedule.set_factor(0.1);
  if (!schedule.has_patience()) schedule.set_patience(10);
  if (!schedule.has_threshold()) schedule.set_threshold(1e-4);
  if (schedule.by() == proto::Job::MEASURE_UNSPECIFIED) schedule.set_by(proto::Job::LOSS);
  check.That(schedule.factor() >= 0 && schedule.factor() < 1, "factor",
             "must be at least 0 and below 1, not ", schedule.factor());
  check.Whole(schedule.patience(), "patience", 0);
  check.Fraction(schedule.threshold(), "threshold");
  check.Whole(schedule.cooldown(), "cooldown", 0);
  check.Fraction(schedule.end(), "end");
}

void Resolve(LrSchedule& schedule, const Checker& check) {
  if (schedule.kind() == LrSchedule::KIND_UNSPECIFIED) schedule.set_kind(LrSchedule::CONSTANT);
  check.Whole(schedule.warmup_steps(), "warmup_steps", 0);
  check.Whole(schedule.warmup_epochs(), "warmup_epochs", 0);

  const bool has_period = schedule.every_case() != LrSchedule::EVERY_NOT_SET;
  if (schedule.kind() == LrSchedule::STEP) {
    check.Given(has_period, "every_epochs", "10");
    if (schedule.has_every_steps()) check.Whole(schedule.every_steps(), "every_steps", 1);
    if (schedule.has_every_epochs()) check.Whole(schedule.every_epochs(), "every_epochs", 1);
    if (!schedule.has_gamma()) schedule.set_gamma(0.1);
    check.Fraction(schedule.gamma(), "gamma");
  } else {
    check.That(!has_period && !schedule.has_gamma(), "",
               "'gamma', 'every_steps' and 'every_epochs' are for 'kind: step'");
  }

  if (schedule.kind() == LrSchedule::COSINE || schedule.kind() == LrSchedule::LINEAR) {
    schedule.set_end(schedule.end());
    check.Fraction(schedule.end(), "end");
    check.Whole(schedule.steps(), "steps", 0, int64_t{1} << 40);
  } else {
    check.That(
        (!schedule.has_end() || schedule.kind() == LrSchedule::PLATEAU) && !schedule.has_steps(),
        "", "'end' and 'steps' are for 'kind: cosine' and 'kind: linear'");
  }
  ResolvePlateau(schedule, check);
}

}  // namespace

void ResolveOptimizer(Optimizer& optimizer, const Checker& check) {
  const Optimizer::Kind kind = optimizer.kind();
  check.Given(kind != Optimizer::KIND_UNSPECIFIED, "kind", "adamw");
  if (!optimizer.has_lr()) {
    optimizer.set_lr(kind == Optimizer::RMSPROP || kind == Optimizer::ADAGRAD ? 0.01 : 0.001);
  }
  check.NotNegative(optimizer.lr(), "lr");
  if (!optimizer.has_weight_decay())
    optimizer.set_weight_decay(kind == Optimizer::ADAMW ? 0.01 : 0);
  check.NotNegative(optimizer.weight_decay(), "weight_decay");
  ResolveSettingsOfKind(optimizer, check);

  check.That(optimizer.groups_size() <= kMaxGroups, "groups", "the limit is ", kMaxGroups);
  for (int i = 0; i < optimizer.groups_size(); ++i) {
    Resolve(*optimizer.mutable_groups(i), optimizer, check.Within(absl::StrCat("groups[", i, "]")));
  }
  if (optimizer.has_schedule()) Resolve(*optimizer.mutable_schedule(), check.Within("schedule"));
  check.That(!optimizer.has_clip_grad_norm() || optimizer.clip_grad_norm() > 0, "clip_grad_norm",
             "must be above 0");
}

}  // namespace tally
