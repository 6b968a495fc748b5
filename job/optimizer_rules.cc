#include "job/optimizer_rules.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/errors.h"
#include "common/base/text.h"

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

double DefaultRate(Optimizer::Kind kind) {
  switch (kind) {
    case Optimizer::ADADELTA:
      return 1;
    case Optimizer::ADAFACTOR:
    case Optimizer::ADAGRAD:
    case Optimizer::ASGD:
    case Optimizer::RMSPROP:
    case Optimizer::ROWWISE_ADAGRAD:
    case Optimizer::RPROP:
      return 0.01;
    case Optimizer::ADAMAX:
    case Optimizer::NADAM:
      return 0.002;
    default:
      return 0.001;
  }
}

double DefaultEps(Optimizer::Kind kind) {
  switch (kind) {
    case Optimizer::ADADELTA:
      return 1e-6;
    case Optimizer::ADAFACTOR:
      return std::numeric_limits<float>::epsilon();
    case Optimizer::ADAGRAD:
    case Optimizer::ROWWISE_ADAGRAD:
      return 1e-10;
    case Optimizer::MUON:
      return 1e-7;
    default:
      return 1e-8;
  }
}

void Default(google::protobuf::RepeatedField<double>& list, std::initializer_list<double> values) {
  if (list.empty()) list.Add(values.begin(), values.end());
}

void CheckWeightDecay(double weight_decay, Optimizer::Kind kind, const Checker& check) {
  check.NotNegative(weight_decay, "weight_decay");
  check.That(weight_decay == 0 || kind != Optimizer::RPROP, "weight_decay",
             "rprop has none; remove it, or change 'kind'");
}

// Those that several kinds have.
void ResolveSharedSettings(Optimizer& optimizer, const Checker& check) {
  const Optimizer::Kind kind = optimizer.kind();
  const auto takes = [&](std::string_view key, bool given, auto... kinds) {
    return Takes(optimizer, key, given, {kinds...}, check);
  };
  const bool is_muon = kind == Optimizer::MUON;
  if (takes("momentum", optimizer.has_momentum(), Optimizer::SGD, Optimizer::RMSPROP,
            Optimizer::MUON)) {
    if (!optimizer.has_momentum()) optimizer.set_momentum(is_muon ? 0.95 : 0);
    check.NotNegative(optimizer.momentum(), "momentum");
  }
  if (takes("nesterov", optimizer.has_nesterov(), Optimizer::SGD, Optimizer::MUON)) {
    if (!optimizer.has_nesterov()) optimizer.set_nesterov(is_muon);
    check.That(is_muon || !optimizer.nesterov() || optimizer.momentum() > 0, "nesterov",
               "needs a 'momentum' above 0");
  }
  if (takes("betas", !optimizer.betas().empty(), Optimizer::ADAM, Optimizer::ADAMW,
            Optimizer::ADAMAX, Optimizer::NADAM, Optimizer::RADAM, Optimizer::SPARSE_ADAM)) {
    Default(*optimizer.mutable_betas(), {0.9, 0.999});
    const auto is_beta = [](double beta) { return beta >= 0 && beta < 1; };
    check.That(optimizer.betas_size() == 2 && std::ranges::all_of(optimizer.betas(), is_beta),
               "betas", "expected two numbers, each at least 0 and below 1, such as [0.9, 0.999]");
  }
  if (takes("eps", optimizer.has_eps(), Optimizer::ADAM, Optimizer::ADAMW, Optimizer::RMSPROP,
            Optimizer::ADAGRAD, Optimizer::ADADELTA, Optimizer::ADAMAX, Optimizer::NADAM,
            Optimizer::RADAM, Optimizer::ADAFACTOR, Optimizer::MUON, Optimizer::SPARSE_ADAM,
            Optimizer::ROWWISE_ADAGRAD)) {
    if (!optimizer.has_eps()) optimizer.set_eps(DefaultEps(kind));
    check.NotNegative(optimizer.eps(), "eps");
  }
  if (takes("alpha", optimizer.has_alpha(), Optimizer::RMSPROP, Optimizer::ASGD)) {
    if (!optimizer.has_alpha()) optimizer.set_alpha(kind == Optimizer::ASGD ? 0.75 : 0.99);
    check.NotNegative(optimizer.alpha(), "alpha");
    if (kind == Optimizer::RMSPROP) check.Fraction(optimizer.alpha(), "alpha");
  }
  if (takes("lr_decay", optimizer.lr_decay() != 0, Optimizer::ADAGRAD, Optimizer::ROWWISE_ADAGRAD))
    check.NotNegative(optimizer.lr_decay(), "lr_decay");
  if (const double start = optimizer.initial_accumulator_value();
      takes("initial_accumulator_value", start != 0, Optimizer::ADAGRAD,
            Optimizer::ROWWISE_ADAGRAD)) {
    check.NotNegative(start, "initial_accumulator_value");
  }
  takes("amsgrad", optimizer.amsgrad(), Optimizer::ADAM, Optimizer::ADAMW);
  takes("decoupled_weight_decay", optimizer.decoupled_weight_decay(), Optimizer::ADAM,
        Optimizer::NADAM, Optimizer::RADAM);
  check.That(!optimizer.maximize() || !is_muon, "maximize", "muon lacks it; remove it");
}

// Those that only one kind has, but for Muon's and Adafactor's.
void ResolveOwnSettings(Optimizer& optimizer, const Checker& check) {
  const auto takes = [&](std::string_view key, bool given, Optimizer::Kind kind) {
    return Takes(optimizer, key, given, {kind}, check);
  };
  if (takes("dampening", optimizer.dampening() != 0, Optimizer::SGD)) {
    check.Fraction(optimizer.dampening(), "dampening");
    check.That(optimizer.dampening() == 0 || !optimizer.nesterov(), "dampening",
               "does not go with 'nesterov'; remove one");
  }
  takes("centered", optimizer.centered(), Optimizer::RMSPROP);
  if (takes("rho", optimizer.has_rho(), Optimizer::ADADELTA)) {
    if (!optimizer.has_rho()) optimizer.set_rho(0.9);
    check.Fraction(optimizer.rho(), "rho");
  }
  if (takes("momentum_decay", optimizer.has_momentum_decay(), Optimizer::NADAM)) {
    if (!optimizer.has_momentum_decay()) optimizer.set_momentum_decay(0.004);
    check.NotNegative(optimizer.momentum_decay(), "momentum_decay");
  }
  if (takes("lambd", optimizer.has_lambd(), Optimizer::ASGD)) {
    if (!optimizer.has_lambd()) optimizer.set_lambd(1e-4);
    check.NotNegative(optimizer.lambd(), "lambd");
  }
  check.That(!optimizer.has_t0(), "t0",
             "starts asgd's own average, which the servers do not keep; remove it, and for "
             "averaged weights add 'ema'");
  if (const auto& etas = optimizer.etas(); takes("etas", !etas.empty(), Optimizer::RPROP)) {
    Default(*optimizer.mutable_etas(), {0.5, 1.2});
    check.That(etas.size() == 2 && etas[0] > 0 && etas[0] < 1 && etas[1] > 1, "etas",
               "expected a number between 0 and 1 and one above 1, such as [0.5, 1.2]");
  }
  if (const auto& sizes = optimizer.step_sizes();
      takes("step_sizes", !sizes.empty(), Optimizer::RPROP)) {
    Default(*optimizer.mutable_step_sizes(), {1e-6, 50});
    check.That(sizes.size() == 2 && sizes[0] >= 0 && sizes[0] <= sizes[1], "step_sizes",
               "expected the shortest and the longest, such as [1e-6, 50]");
  }
}

void ResolveAdafactor(Optimizer& optimizer, const Checker& check) {
  const auto takes = [&](std::string_view key, bool given) {
    return Takes(optimizer, key, given, {Optimizer::ADAFACTOR}, check);
  };
  if (takes("beta2_decay", optimizer.has_beta2_decay())) {
    if (!optimizer.has_beta2_decay()) optimizer.set_beta2_decay(-0.8);
    check.That(optimizer.beta2_decay() <= 0, "beta2_decay", "must not be above 0");
  }
  if (takes("eps2", optimizer.has_eps2())) {
    if (!optimizer.has_eps2()) optimizer.set_eps2(1e-3);
    check.NotNegative(optimizer.eps2(), "eps2");
  }
  if (takes("d", optimizer.has_d())) {
    if (!optimizer.has_d()) optimizer.set_d(1);
    check.That(optimizer.d() >= 1, "d", "must be at least 1, not ", optimizer.d());
  }
}

void ResolveMuon(Optimizer& optimizer, const Checker& check) {
  const auto takes = [&](std::string_view key, bool given) {
    return Takes(optimizer, key, given, {Optimizer::MUON}, check);
  };
  if (takes("ns_coefficients", !optimizer.ns_coefficients().empty())) {
    Default(*optimizer.mutable_ns_coefficients(), {3.4445, -4.775, 2.0315});
    check.That(optimizer.ns_coefficients_size() == 3, "ns_coefficients",
               "expected three numbers, such as [3.4445, -4.775, 2.0315]");
  }
  if (takes("ns_steps", optimizer.has_ns_steps())) {
    if (!optimizer.has_ns_steps()) optimizer.set_ns_steps(5);
    check.Whole(optimizer.ns_steps(), "ns_steps", 0, 99);
  }
  const bool adjusts = optimizer.adjust_lr_fn() != Optimizer::ADJUST_LR_UNSPECIFIED;
  if (takes("adjust_lr_fn", adjusts) && !adjusts) optimizer.set_adjust_lr_fn(Optimizer::ORIGINAL);
}

// What a group's own optimizer has too.
void ResolveKind(Optimizer& optimizer, const Checker& check) {
  const Optimizer::Kind kind = optimizer.kind();
  check.Given(kind != Optimizer::KIND_UNSPECIFIED, "kind", "adamw");
  if (!optimizer.has_lr()) optimizer.set_lr(DefaultRate(kind));
  check.NotNegative(optimizer.lr(), "lr");
  if (!optimizer.has_weight_decay()) {
    optimizer.set_weight_decay(kind == Optimizer::ADAMW ? 0.01 : 0);
    if (kind == Optimizer::MUON) optimizer.set_weight_decay(0.1);
  }
  CheckWeightDecay(optimizer.weight_decay(), kind, check);
  ResolveSharedSettings(optimizer, check);
  ResolveOwnSettings(optimizer, check);
  ResolveAdafactor(optimizer, check);
  ResolveMuon(optimizer, check);
}

void Resolve(Optimizer::Group& group, const Optimizer& optimizer, const Checker& check) {
  check.Given(!group.match().empty(), "match", R"(["*_norm", "*.bias"])");
  if (group.has_optimizer()) {
    check.That(!group.has_lr() && !group.has_weight_decay(), "optimizer",
               "has its own 'lr' and 'weight_decay'; move them into it");
    return ResolveGroupOptimizer(*group.mutable_optimizer(), check.Within("optimizer"));
  }
  check.Given(group.has_lr() || group.has_weight_decay(), "weight_decay", "0");
  if (!group.has_lr()) group.set_lr(optimizer.lr());
  if (!group.has_weight_decay()) group.set_weight_decay(optimizer.weight_decay());
  check.NotNegative(group.lr(), "lr");
  CheckWeightDecay(group.weight_decay(), optimizer.kind(), check);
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

void ResolveGroupOptimizer(Optimizer& optimizer, const Checker& check) {
  check.That(optimizer.groups().empty() && !optimizer.has_schedule() &&
                 !optimizer.has_clip_grad_norm() && !optimizer.catch_up(),
             "", "'groups', 'schedule', 'clip_grad_norm' and 'catch_up' are the whole job's; ",
             "move them to its 'optimizer'");
  ResolveKind(optimizer, check);
}

absl::Status MarkIfWhole(const Optimizer& optimizer, proto::Tensor& tensor) {
  const bool is_trained = tensor.role() == proto::Tensor::PARAMETER && !tensor.frozen();
  const bool is_muon = is_trained && optimizer.kind() == Optimizer::MUON;
  tensor.set_whole(is_muon || (is_trained && optimizer.kind() == Optimizer::ADAFACTOR));
  if (!is_muon || tensor.shape_size() == 2) return absl::OkStatus();
  return InputError("muon is for matrices, and tensor '", tensor.name(), "' has the shape ",
                    ShapeText(tensor.shape()), "; give it another optimizer, in a group");
}

void ResolveOptimizer(Optimizer& optimizer, const Checker& check) {
  ResolveKind(optimizer, check);
  check.That(optimizer.groups_size() <= kMaxGroups, "groups", "the limit is ", kMaxGroups);
  for (int i = 0; i < optimizer.groups_size(); ++i) {
    Resolve(*optimizer.mutable_groups(i), optimizer, check.Within(absl::StrCat("groups[", i, "]")));
  }
  if (optimizer.has_schedule()) Resolve(*optimizer.mutable_schedule(), check.Within("schedule"));
  check.That(!optimizer.has_clip_grad_norm() || optimizer.clip_grad_norm() > 0, "clip_grad_norm",
             "must be above 0");
}

}  // namespace tally
