#include "server/optimizer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/portable_math.h"

namespace tally {
namespace {

float Narrow(double value) { return static_cast<float>(value); }

AdamCoefficients AdamAt(const proto::Optimizer& adam, int64_t update) {
  const bool decoupled = adam.kind() == proto::Optimizer::ADAMW;
  const double beta1 = adam.betas(0);
  const double beta2 = adam.betas(1);
  return {.weight_decay = Narrow(decoupled ? 0 : adam.weight_decay()),
          .shrink = Narrow(decoupled ? 1 - adam.lr() * adam.weight_decay() : 1),
          .one_minus_beta1 = Narrow(1 - beta1),
          .beta2 = Narrow(beta2),
          .one_minus_beta2 = Narrow(1 - beta2),
          .step_size = Narrow(adam.lr() / (1 - portable::Pow(beta1, update))),
          .unbias_root = Narrow(1 / std::sqrt(1 - portable::Pow(beta2, update))),
          .eps = Narrow(adam.eps())};
}

bool UpdateStatistic(const PassOperands& operands, double momentum) {
  bool finite = true;
  for (int64_t i = 0; i < operands.size; ++i) {
    const float sum =
        operands.right == nullptr ? operands.left[i] : operands.left[i] + operands.right[i];
    operands.new_weights[i] =
        Narrow(1 - momentum) * operands.weights[i] + Narrow(momentum) * (sum * operands.to_mean);
    finite = finite && std::isfinite(operands.new_weights[i]);
  }
  return finite;
}

void Increment(const float* counter, float* new_counter) {
  int64_t count = 0;
  std::memcpy(&count, counter, sizeof count);
  ++count;
  std::memcpy(new_counter, &count, sizeof count);
}

}  // namespace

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
      (!state.moments.empty() && state.moments.size() != CountMoments())) {
    return absl::DataLossError("its optimizer state does not fit the job");
  }
  state_ = std::move(state);
  return absl::OkStatus();
}

size_t ChunkOptimizer::CountMoments() const {
  if (settings_->kind() != proto::Optimizer::SGD) return 2;
  return settings_->momentum() != 0 ? 1 : 0;
}

void ChunkOptimizer::OwnMoments() {
  const int64_t size = chunk_->range.size();
  if (std::exchange(in_snapshot_, false)) {
    for (Floats& moment : state_.moments) {
      const Floats shared = std::exchange(moment, AllocateFloats(size));
      std::copy_n(shared.get(), size, moment.get());
    }
  }
  while (state_.moments.size() < CountMoments()) state_.moments.push_back(AllocateFloats(size));
}

absl::Status ChunkOptimizer::Apply(const RootSum& sum, const float* weights, float* new_weights) {
  OwnMoments();
  for (size_t i = 0; i < chunk_->segments.size(); ++i) {
    const auto& [index, range] = chunk_->segments[i];
    const proto::Tensor& tensor = layout_->tensor(index);
    const int64_t present = sum.totals.Present(index);
    PassOperands operands{.size = range.size(),
                          .left = sum.left + range.lo,
                          .right = sum.right == nullptr ? nullptr : sum.right + range.lo,
                          .to_mean = Narrow(1 / sum.totals.weight),
                          .weights = weights + range.lo,
                          .new_weights = new_weights + range.lo};
    bool finite = true;
    if (present == 0) {
      std::copy_n(operands.weights, operands.size, operands.new_weights);
    } else if (tensor.role() == proto::Tensor::COUNTER) {
      Increment(operands.weights, operands.new_weights);
    } else if (tensor.role() == proto::Tensor::STATISTIC) {
      operands.to_mean = Narrow(1 / static_cast<double>(present));
      finite = UpdateStatistic(operands, tensor.momentum());
    } else {
      finite = Optimize(operands, range.lo, ++state_.updates[i]);
    }
    if (!finite) {
      return absl::AbortedError(
          absl::StrCat("tensor '", tensor.name(), "' became NaN or infinite"));
    }
  }
  return absl::OkStatus();
}

bool ChunkOptimizer::Optimize(const PassOperands& operands, int64_t offset, int64_t update) {
  const proto::Optimizer& settings = *settings_;
  const std::vector<Floats>& moments = state_.moments;
  if (settings.kind() != proto::Optimizer::SGD) {
    return AdamPass(operands, AdamAt(settings, update), &moments[0][offset], &moments[1][offset]);
  }
  const SgdCoefficients sgd{Narrow(settings.lr()), Narrow(settings.weight_decay()),
                            Narrow(settings.momentum()), settings.nesterov()};
  return SgdPass(operands, sgd, moments.empty() ? nullptr : &moments[0][offset]);
}

}  // namespace tally
