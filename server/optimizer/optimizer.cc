#include "server/optimizer/optimizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/optimizer/host_update.h"
#include "server/optimizer/loop_changes.h"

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

absl::Status ChunkOptimizer::Restore(OptimizerState state) {
  if (state.updates.size() != chunk_->segments.size() ||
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
    state_.moments.resize(settings_->moments());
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
        PlanParameter(updates.size(), factors, sum.totals, update);
      }
    }
    updates.push_back(update);
  }
  return updates;
}

void ChunkOptimizer::PlanParameter(size_t segment, const StepFactors& factors, const Totals& totals,
                                   SegmentUpdate& update) {
  const auto& [tensor, range] = chunk_->segments[segment];
  Hyperparameters now =
      settings_->At(layout_->tensor(tensor).group(), factors.step, factors.rate, totals);
  now.update = ++state_.updates[segment];
  now.catch_up = settings_->options().catch_up() ? factors.lateness : 0;
  for (size_t i = 0; i < state_.moments.size(); ++i)
    update.moments[i] = &state_.moments[i][range.lo];
  ChooseRule(settings_->options(), now, update);
}

}  // namespace tally
