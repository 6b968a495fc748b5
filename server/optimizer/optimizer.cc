#include "server/optimizer/optimizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/numbers/portable_math.h"
#include "common/protocol/plan.h"
#include "server/optimizer/host_update.h"
#include "server/optimizer/loop_changes.h"

namespace tally {
namespace {

using Kind = SegmentUpdate::Kind;

float Narrow(double value) { return static_cast<float>(value); }

// The optimizer's settings for one tensor in one step.
struct Numbers {
  double lr, decay, momentum, beta1, beta2, eps, alpha;
  bool nesterov;
};

Numbers NumbersFor(const proto::Tensor& tensor, const proto::Optimizer& settings,
                   const StepFactors& factors, const Totals& totals) {
  const int group = tensor.group() - 1;
  if (factors.param_groups != nullptr) {
    const proto::ParamGroup& course = (*factors.param_groups)[group];
    const auto now = [&](std::string_view name, const auto& list) {
      return SettingByHand(totals, group, name).value_or(ValueAt(list, factors.step));
    };
    return {now("lr", course.lr()),
            now("weight_decay", course.weight_decay()),
            now("momentum", course.momentum()),
            now("beta1", course.beta1()),
            now("beta2", course.beta2()),
            now("eps", course.eps()),
            now("alpha", course.alpha()),
            course.nesterov()};
  }
  const auto beta = [&](int i) { return i < settings.betas_size() ? settings.betas(i) : 0; };
  return {factors.rate * (group < 0 ? settings.lr() : settings.groups(group).lr()),
          group < 0 ? settings.weight_decay() : settings.groups(group).weight_decay(),
          settings.momentum(),
          beta(0),
          beta(1),
          settings.eps(),
          settings.alpha(),
          settings.nesterov()};
}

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

rule::Adam AdamAt(const Numbers& numbers, bool decoupled, int64_t update, int64_t ahead) {
  const auto [lr, decay, momentum, beta1, beta2, eps, alpha, nesterov] = numbers;
  return {.weight_decay = Narrow(decoupled ? 0 : decay),
          .shrink = Narrow(decoupled ? 1 - lr * decay : 1),
          .one_minus_beta1 = Narrow(1 - beta1),
          .beta2 = Narrow(beta2),
          .one_minus_beta2 = Narrow(1 - beta2),
          .step_size = Narrow(lr / (1 - portable::Pow(beta1, update + ahead))),
          .unbias_root = Narrow(1 / std::sqrt(1 - portable::Pow(beta2, update))),
          .eps = Narrow(eps),
          .blend = Ahead(ahead, beta1, 1 - beta1)};
}

}  // namespace

size_t CountMoments(const proto::Optimizer& settings) {
  const size_t velocity = settings.momentum() != 0 ? 1 : 0;
  if (settings.kind() == proto::Optimizer::SGD) return velocity;
  if (settings.kind() == proto::Optimizer::RMSPROP) return 1 + velocity;
  return settings.kind() == proto::Optimizer::ADAGRAD ? 1 : 2;
}

bool HasRule(const proto::Optimizer& settings) {
  static_assert(proto::Optimizer::Kind_MAX == proto::Optimizer::ADAGRAD,
                "a new kind of optimizer needs its moments above, and its rule in ChooseRule");
  return settings.kind() >= proto::Optimizer::SGD && settings.kind() <= proto::Optimizer::ADAGRAD;
}

ChunkOptimizer::ChunkOptimizer(const Layout& layout, ChunkId chunk,
                               const proto::Optimizer& settings)
    : layout_(&layout),
      chunk_(&layout.chunk(chunk)),
      settings_(&settings),
      state_{.updates = std::vector<int64_t>(chunk_->segments.size())} {}

OptimizerState ChunkOptimizer::Snapshot() {
  in_snapshot_ = true;
  return state_;
}

absl::Status ChunkOptimizer::Restore(OptimizerState state) {
  if (state.updates.size() != chunk_->segments.size() ||
      (!state.moments.empty() && state.moments.size() != CountMoments(*settings_))) {
    return absl::DataLossError("its optimizer state does not fit the job");
  }
  state_ = std::move(state);
  return absl::OkStatus();
}

double ChunkOptimizer::Measure(const RootSum& sum) const {
  return Measure(sum.totals, [&](size_t segment) {
    const Range range = chunk_->segments[segment].range;
    return SumOfSquares(sum.From(range.lo), range.size());
  });
}

double ChunkOptimizer::Measure(const Totals& totals,
                               absl::FunctionRef<double(size_t)> sum_of_squares) const {
  double squares = 0;
  bool finite = !totals.nonfinite;
  for (size_t segment = 0; segment < chunk_->segments.size(); ++segment) {
    const proto::Tensor& tensor = layout_->tensor(chunk_->segments[segment].tensor);
    if (tensor.frozen()) continue;
    const double own = sum_of_squares(segment);
    finite = finite && std::isfinite(own);
    if (tensor.role() == proto::Tensor::PARAMETER) squares += own;
  }
  if (!finite) return std::numeric_limits<double>::quiet_NaN();
  return squares == 0 ? 0 : squares / (totals.weight * totals.weight);
}

absl::Status ChunkOptimizer::Apply(const RootSum& sum, const float* weights, float* new_weights,
                                   StepFactors factors) {
  const auto new_moment = [size = chunk_->range.size()](const Floats& from) {
    Floats moment = AllocateFloats(size);
    if (from) std::copy_n(from.get(), size, moment.get());
    return moment;
  };
  const std::vector<SegmentUpdate> updates = Plan(sum, weights, new_weights, factors, new_moment);
  absl::Status first_error;
  for (size_t segment = 0; segment < updates.size(); ++segment) {
    if (!RunOnHost(updates[segment])) first_error.Update(NotFinite(segment));
  }
  ChangeIntegers(sum.totals, *layout_, *chunk_, new_weights);
  return first_error;
}

absl::Status ChunkOptimizer::NotFinite(size_t segment) const {
  return absl::AbortedError(absl::StrCat("tensor '",
                                         layout_->tensor(chunk_->segments[segment].tensor).name(),
                                         "' became NaN or infinite"));
}

std::vector<SegmentUpdate> ChunkOptimizer::Plan(
    const RootSum& sum, const float* weights, float* new_weights, const StepFactors& factors,
    absl::FunctionRef<Floats(const Floats&)> new_moment) {
  if (std::exchange(in_snapshot_, false) || state_.moments.empty()) {
    state_.moments.resize(CountMoments(*settings_));
    for (Floats& moment : state_.moments) moment = new_moment(moment);
  }
  std::vector<SegmentUpdate> updates;
  updates.reserve(chunk_->segments.size());
  for (const auto& [index, range] : chunk_->segments) {
    const proto::Tensor& tensor = layout_->tensor(index);
    const int64_t present = sum.totals.Present(index);
    SegmentUpdate update{.kind = Kind::kKeep,
                         .size = range.size(),
                         .sum = sum.From(range.lo),
                         .to_mean = Narrow(factors.gradient / sum.totals.weight),
                         .weights = weights + range.lo,
                         .new_weights = new_weights + range.lo};
    if (present > 0 && !tensor.frozen() && !sum.totals.nonfinite) {
      if (tensor.role() == proto::Tensor::COUNTER) {
        update.kind = Kind::kIncrement;
      } else if (tensor.role() == proto::Tensor::STATISTIC) {
        update.kind = Kind::kAverage;
        update.to_mean = Narrow(1 / static_cast<double>(present));
        update.average = {Narrow(1 - tensor.momentum()), Narrow(tensor.momentum())};
      } else if (tensor.role() == proto::Tensor::PARAMETER) {
        ChooseRule(updates.size(), factors, sum.totals, update);
      }
    }
    updates.push_back(update);
  }
  return updates;
}

void ChunkOptimizer::ChooseRule(size_t segment, const StepFactors& factors, const Totals& totals,
                                SegmentUpdate& update) {
  const Layout::Segment& piece = chunk_->segments[segment];
  const Numbers numbers = NumbersFor(layout_->tensor(piece.tensor), *settings_, factors, totals);
  const int64_t count = ++state_.updates[segment];
  const auto moment = [&](size_t i) {
    return i < state_.moments.size() ? state_.moments[i].get() + piece.range.lo : nullptr;
  };
  const auto velocity = [&](size_t i) { return numbers.momentum == 0 ? nullptr : moment(i); };
  const float lr = Narrow(numbers.lr);
  const float decay = Narrow(numbers.decay);
  const float momentum = Narrow(numbers.momentum);
  const int64_t ahead = settings_->catch_up() ? factors.lateness : 0;
  const rule::Blend blend = Ahead(ahead + (numbers.nesterov ? 1 : 0), numbers.momentum, 1);
  const auto rms = [&](double keep, double add) {
    update.kind = Kind::kRms;
    update.moments = {moment(0), velocity(1)};
    update.rms = {lr, decay, Narrow(keep), Narrow(add), Narrow(numbers.eps), momentum, blend};
  };
  switch (settings_->kind()) {
    case proto::Optimizer::SGD:
      update.kind = Kind::kSgd;
      update.moments = {velocity(0), nullptr};
      update.sgd = {lr, decay, momentum, blend};
      return;
    case proto::Optimizer::RMSPROP:
      return rms(numbers.alpha, 1 - numbers.alpha);
    case proto::Optimizer::ADAGRAD:
      return rms(1, 1);
    case proto::Optimizer::ADAM:
    case proto::Optimizer::ADAMW:
      update.kind = Kind::kAdam;
      update.moments = {moment(0), moment(1)};
      update.adam = AdamAt(numbers, settings_->kind() == proto::Optimizer::ADAMW, count, ahead);
      return;
    default:
      LOG(FATAL) << "there is no rule for an optimizer of kind " << settings_->kind();
  }
}

}  // namespace tally
