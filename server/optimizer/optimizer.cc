#include "server/optimizer/optimizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/optimizer/host_update.h"
#include "server/optimizer/loop_changes.h"
#include "server/optimizer/rule_choice.h"
#include "server/optimizer/whole_rules.h"

namespace tally {
namespace {

using Kind = SegmentUpdate::Kind;

float Narrow(double value) { return static_cast<float>(value); }

}  // namespace

ChunkOptimizer::ChunkOptimizer(const Layout& layout, ChunkId chunk,
                               const OptimizerSettings& settings)
    : layout_(&layout),
      chunk_(&layout.chunk(chunk)),
      settings_(&settings),
      state_{.updates = std::vector<int64_t>(chunk_->segments.size())} {}

OptimizerState ChunkOptimizer::Snapshot() {
  in_snapshot_ = true;
  return state_;
}

Floats ChunkOptimizer::Average() {
  if (!settings_->ema_decay() || state_.moments.empty()) return nullptr;
  average_is_shared_ = true;
  return state_.moments.back();
}

absl::Status ChunkOptimizer::Restore(OptimizerState state) {
  if (state.updates.size() != chunk_->segments.size() ||
      (!state.scalars.empty() && state.scalars.size() != state.updates.size()) ||
      (!state.moments.empty() && state.moments.size() != settings_->moments())) {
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
    const SegmentUpdate& update = updates[segment];
    if (!(update.is_whole() ? RunWholeRule(update) : RunOnHost(update)))
      first_error.Update(NotFinite(segment));
  }
  ChangeIntegers(sum.totals, *layout_, *chunk_, new_weights);
  for (const SegmentUpdate& update : updates) {
    if (update.ema.after != nullptr) FollowOnHost(update);
  }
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
  const bool is_first = state_.moments.empty();
  if (in_snapshot_ || is_first) {
    state_.moments.resize(settings_->moments());
    for (Floats& moment : state_.moments) moment = new_moment(moment);
  } else if (average_is_shared_) {
    state_.moments.back() = new_moment(state_.moments.back());
  }
  in_snapshot_ = average_is_shared_ = false;
  if (settings_->keeps_scalars()) state_.scalars.resize(state_.updates.size());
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
        PlanParameter(updates.size(), factors, sum.totals, update);
      }
    }
    update.ema = PlanAverage(update, {index, range}, sum.totals, is_first);
    updates.push_back(update);
  }
  return updates;
}

void ChunkOptimizer::PlanParameter(size_t segment, const StepFactors& factors, const Totals& totals,
                                   SegmentUpdate& update) {
  const auto& [index, range] = chunk_->segments[segment];
  const proto::Tensor& tensor = layout_->tensor(index);
  const proto::Optimizer& options = settings_->OptionsOf(tensor.group());
  Hyperparameters now = settings_->At(tensor.group(), factors.step, factors.rate, totals);
  now.update = ++state_.updates[segment];
  now.catch_up = settings_->options().catch_up() ? factors.lateness : 0;
  for (int i = 0; i < CountMoments(options); ++i) update.moments[i] = &state_.moments[i][range.lo];
  double unkept = 0;
  ChooseRule(options, now, tensor, KeepsScalar(options) ? state_.scalars[segment] : unkept, update);
}

SegmentUpdate::Ema ChunkOptimizer::PlanAverage(const SegmentUpdate& update,
                                               const Layout::Segment& segment, const Totals& totals,
                                               bool is_first) const {
  const std::optional<double> decay = settings_->ema_decay();
  if (!decay || (totals.nonfinite && !is_first)) return {};
  float* const average = &state_.moments.back()[segment.range.lo];
  const proto::Tensor& tensor = layout_->tensor(segment.tensor);
  const bool is_float =
      tensor.role() == proto::Tensor::PARAMETER || tensor.role() == proto::Tensor::STATISTIC;
  if (!is_float || tensor.frozen() || totals.nonfinite) return {.after = average};
  return {is_first ? update.weights : average, average, Narrow(1 - *decay)};
}

}  // namespace tally
