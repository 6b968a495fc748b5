#include "server/optimizer/rule_choice.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "common/numbers/portable_math.h"

namespace tally {
namespace {

using Kind = SegmentUpdate::Kind;
using proto::Optimizer;

float Narrow(double value) { return static_cast<float>(value); }

// For base > 0.
double Power(double base, double exponent) { return portable::Exp(exponent * portable::Log(base)); }

// Momentum spreads a gradient's work over many steps. This does that of the first `steps` at once,
// and keeps the total. Nesterov's method is the case of one step. Each gradient enters the momentum
// times `share`.
rule::Blend Ahead(int64_t steps, double momentum, double share) {
  double of_momentum = 1;
  double of_gradient = 0;
  for (int64_t step = 0; step < steps; ++step, of_momentum *= momentum)
    of_gradient += share * of_momentum;
  return {Narrow(of_momentum), Narrow(of_gradient)};
}

rule::Blend VelocityAhead(const Hyperparameters& now, double share) {
  return Ahead(now.catch_up + (now.nesterov ? 1 : 0), now.momentum, share);
}

rule::Blend MeanAhead(const Hyperparameters& now) {
  return Ahead(now.catch_up, now.beta1, 1 - now.beta1);
}

double UnbiasedRate(const Hyperparameters& now) {
  return now.lr / (1 - portable::Pow(now.beta1, now.update + now.catch_up));
}

float Shrink(const Hyperparameters& now) { return Narrow(1 - now.lr * now.weight_decay); }

// The first gradient to enter the velocity is not dampened.
rule::Sgd SgdRule(const Optimizer& optimizer, const Hyperparameters& now, double& has_velocity) {
  const double undamped = has_velocity != 0 ? 1 - optimizer.dampening() : 1;
  if (now.momentum != 0) has_velocity = 1;
  return {.lr = Narrow(now.lr),
          .weight_decay = Narrow(now.weight_decay),
          .momentum = Narrow(now.momentum),
          .undamped = Narrow(undamped),
          .blend = VelocityAhead(now, now.nesterov ? 1 : undamped)};
}

// Each step sets the rate of the next.
rule::Asgd AsgdRule(const Optimizer& optimizer, const Hyperparameters& now, double& next_eta) {
  const double eta = now.update == 1 ? now.lr : next_eta;
  const double slowing = 1 + optimizer.lambd() * now.lr * static_cast<double>(now.update);
  next_eta = now.lr / Power(slowing, now.alpha);
  return {Narrow(eta), Narrow(now.weight_decay), Narrow(1 - optimizer.lambd() * eta)};
}

rule::Adam AdamRule(const Optimizer& optimizer, const Hyperparameters& now) {
  const bool decoupled = optimizer.kind() == Optimizer::ADAMW || optimizer.decoupled_weight_decay();
  return {.weight_decay = Narrow(decoupled ? 0 : now.weight_decay),
          .shrink = decoupled ? Shrink(now) : 1,
          .one_minus_beta1 = Narrow(1 - now.beta1),
          .beta2 = Narrow(now.beta2),
          .one_minus_beta2 = Narrow(1 - now.beta2),
          .step_size = Narrow(UnbiasedRate(now)),
          .unbias_root = Narrow(1 / std::sqrt(1 - portable::Pow(now.beta2, now.update))),
          .eps = Narrow(now.eps),
          .blend = MeanAhead(now)};
}

// `product` is that of the momenta of all its steps.
rule::Adam NadamRule(const Optimizer& optimizer, const Hyperparameters& now, double& product) {
  const auto momentum = [&](int64_t step) {
    return now.beta1 *
           (1 - Power(0.96, static_cast<double>(step) * optimizer.momentum_decay()) / 2);
  };
  const double present = momentum(now.update);
  const double next = momentum(now.update + 1);
  product = (now.update == 1 ? 1 : product) * present;
  const double of_mean = next / (1 - product * portable::Pow(next, 1 + now.catch_up));
  rule::Adam adam = AdamRule(optimizer, now);
  adam.step_size = Narrow(now.lr);
  adam.blend = {Narrow(of_mean * adam.blend.of_momentum),
                Narrow(of_mean * adam.blend.of_gradient + (1 - present) / (1 - product))};
  return adam;
}

rule::Adam RadamRule(const Optimizer& optimizer, const Hyperparameters& now) {
  const double faded = portable::Pow(now.beta2, now.update);
  // How many steps the mean square stands for: in the end, and now.
  const double limit = 2 / (1 - now.beta2) - 1;
  const double length = limit - 2 * static_cast<double>(now.update) * faded / (1 - faded);
  rule::Adam adam = AdamRule(optimizer, now);
  if (length > 5) {
    const double rectifier =
        (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length);
    adam.step_size = Narrow(UnbiasedRate(now) * std::sqrt(rectifier * (1 - faded)));
    adam.unbias_root = 1;
  } else {  // Too few to go by, so it divides by 1.
    adam.unbias_root = 0;
    adam.eps = 1;
  }
  return adam;
}

rule::Adamax AdamaxRule(const Hyperparameters& now) {
  return {.weight_decay = Narrow(now.weight_decay),
          .one_minus_beta1 = Narrow(1 - now.beta1),
          .beta2 = Narrow(now.beta2),
          .step_size = Narrow(UnbiasedRate(now)),
          .eps = Narrow(now.eps),
          .blend = MeanAhead(now)};
}

template <bool kCentered>
rule::Rms<kCentered> RmsRule(const Optimizer& optimizer, const Hyperparameters& now) {
  const bool forgets = optimizer.kind() == Optimizer::RMSPROP;
  return {.lr = Narrow(now.lr / (1 + static_cast<double>(now.update - 1) * optimizer.lr_decay())),
          .weight_decay = Narrow(now.weight_decay),
          .start = Narrow(now.update == 1 ? optimizer.initial_accumulator_value() : 0),
          .keep = Narrow(forgets ? now.alpha : 1),
          .add = Narrow(forgets ? 1 - now.alpha : 1),
          .eps = Narrow(now.eps),
          .momentum = Narrow(now.momentum),
          .blend = VelocityAhead(now, 1)};
}

rule::Adadelta AdadeltaRule(const Optimizer& optimizer, const Hyperparameters& now) {
  return {.lr = Narrow(now.lr),
          .weight_decay = Narrow(now.weight_decay),
          .keep = Narrow(optimizer.rho()),
          .add = Narrow(1 - optimizer.rho()),
          .eps = Narrow(now.eps)};
}

rule::Rprop RpropRule(const Optimizer& optimizer, const Hyperparameters& now) {
  return {.start = Narrow(now.update == 1 ? now.lr : 0),
          .shrink = Narrow(optimizer.etas(0)),
          .grow = Narrow(optimizer.etas(1)),
          .shortest = Narrow(optimizer.step_sizes(0)),
          .longest = Narrow(optimizer.step_sizes(1))};
}

rule::Muon MuonRule(const Optimizer& optimizer, const Hyperparameters& now,
                    const proto::Tensor& tensor) {
  const auto rows = static_cast<double>(tensor.shape(0));
  const auto columns = static_cast<double>(tensor.shape(1));
  const double adjustment = optimizer.adjust_lr_fn() == Optimizer::MATCH_RMS_ADAMW
                                ? 0.2 * std::sqrt(std::max(rows, columns))
                                : std::sqrt(std::max(1.0, rows / columns));
  const auto& coefficients = optimizer.ns_coefficients();
  return {
      .tensor = &tensor,
      .lr = Narrow(now.lr * adjustment),
      .shrink = Shrink(now),
      .one_minus_momentum = Narrow(1 - now.momentum),
      .blend = VelocityAhead(now, 1 - now.momentum),
      .eps = Narrow(now.eps),
      .steps = static_cast<int>(optimizer.ns_steps()),
      .coefficients = {Narrow(coefficients[0]), Narrow(coefficients[1]), Narrow(coefficients[2])}};
}

rule::Adafactor AdafactorRule(const Optimizer& optimizer, const Hyperparameters& now,
                              const proto::Tensor& tensor) {
  const auto step = static_cast<double>(now.update);
  return {.tensor = &tensor,
          .relative_step = Narrow(std::min(now.lr, 1 / std::sqrt(step))),
          .shrink = Shrink(now),
          .add = Narrow(Power(step, optimizer.beta2_decay())),
          .eps1 = Narrow(optimizer.eps()),
          .eps2 = Narrow(optimizer.eps2()),
          .clip = Narrow(optimizer.d())};
}

}  // namespace

int CountMoments(const Optimizer& optimizer) {
  const int velocity = optimizer.momentum() != 0 ? 1 : 0;
  switch (optimizer.kind()) {
    case Optimizer::ASGD:
      return 0;
    case Optimizer::SGD:
      return velocity;
    case Optimizer::ADAGRAD:
    case Optimizer::ROWWISE_ADAGRAD:
    case Optimizer::ADAFACTOR:
      return 1;
    case Optimizer::MUON:
      return optimizer.ns_coefficients_size() == 3 && optimizer.ns_steps() < 100 ? 1 : -1;
    case Optimizer::RMSPROP:
      return (optimizer.centered() ? 2 : 1) + velocity;
    case Optimizer::ADAM:
    case Optimizer::ADAMW:
      return optimizer.amsgrad() ? 3 : 2;
    case Optimizer::ADADELTA:
    case Optimizer::ADAMAX:
    case Optimizer::NADAM:
    case Optimizer::RADAM:
    case Optimizer::SPARSE_ADAM:
      return 2;
    case Optimizer::RPROP:
      return optimizer.etas_size() == 2 && optimizer.step_sizes_size() == 2 ? 2 : -1;
    default:
      return -1;
  }
}

bool KeepsScalar(const Optimizer& optimizer) {
  return optimizer.kind() == Optimizer::ASGD || optimizer.kind() == Optimizer::NADAM ||
         optimizer.dampening() != 0;
}

bool CanUpdate(const Optimizer& optimizer, const proto::Tensor& tensor) {
  if (optimizer.kind() == Optimizer::MUON) return tensor.whole() && tensor.shape_size() == 2;
  return optimizer.kind() != Optimizer::ADAFACTOR || tensor.whole();
}

void ChooseRule(const Optimizer& optimizer, const Hyperparameters& now, const proto::Tensor& tensor,
                double& scalar, SegmentUpdate& update) {
  if (optimizer.maximize()) update.to_mean = -update.to_mean;
  switch (optimizer.kind()) {
    case Optimizer::SGD:
      update.kind = Kind::kSgd;
      update.sgd = SgdRule(optimizer, now, scalar);
      if (now.momentum == 0) update.moments[0] = nullptr;
      return;
    case Optimizer::ASGD:
      update.kind = Kind::kAsgd;
      update.asgd = AsgdRule(optimizer, now, scalar);
      return;
    case Optimizer::ADAM:
    case Optimizer::ADAMW:
    case Optimizer::SPARSE_ADAM:
      update.kind = Kind::kAdam;
      update.adam = AdamRule(optimizer, now);
      return;
    case Optimizer::NADAM:
      update.kind = Kind::kAdam;
      update.adam = NadamRule(optimizer, now, scalar);
      return;
    case Optimizer::RADAM:
      update.kind = Kind::kAdam;
      update.adam = RadamRule(optimizer, now);
      return;
    case Optimizer::ADAMAX:
      update.kind = Kind::kAdamax;
      update.adamax = AdamaxRule(now);
      return;
    case Optimizer::RMSPROP:
    case Optimizer::ADAGRAD:
    case Optimizer::ROWWISE_ADAGRAD:
      if (optimizer.kind() == Optimizer::RMSPROP && optimizer.centered()) {
        update.kind = Kind::kCenteredRms;
        update.centered_rms = RmsRule<true>(optimizer, now);
      } else {
        update.kind = Kind::kRms;
        update.rms = RmsRule<false>(optimizer, now);
      }
      if (now.momentum == 0) update.moments[update.kind == Kind::kRms ? 1 : 2] = nullptr;
      return;
    case Optimizer::ADADELTA:
      update.kind = Kind::kAdadelta;
      update.adadelta = AdadeltaRule(optimizer, now);
      return;
    case Optimizer::RPROP:
      update.kind = Kind::kRprop;
      update.rprop = RpropRule(optimizer, now);
      return;
    case Optimizer::MUON:
      update.kind = Kind::kMuon;
      update.muon = MuonRule(optimizer, now, tensor);
      return;
    case Optimizer::ADAFACTOR:
      update.kind = Kind::kAdafactor;
      update.adafactor = AdafactorRule(optimizer, now, tensor);
      return;
    default:
      std::abort();  // CountMoments has refused it.
  }
}

}  // namespace tally
