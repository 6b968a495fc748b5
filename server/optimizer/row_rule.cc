#include "server/optimizer/row_rule.h"

#include <cmath>
#include <limits>

#include "common/numbers/portable_math.h"

namespace tally {
namespace {

using proto::Optimizer;

double RateOf(const Optimizer& optimizer, const Hyperparameters& now) {
  if (optimizer.kind() != Optimizer::SPARSE_ADAM)
    return now.lr / (1 + static_cast<double>(now.update - 1) * optimizer.lr_decay());
  return now.lr * std::sqrt(1 - portable::Pow(now.beta2, now.update)) /
         (1 - portable::Pow(now.beta1, now.update));
}

}  // namespace

std::optional<int64_t> RowRule::StateFloats(const Optimizer& optimizer, int64_t features) {
  switch (optimizer.kind()) {
    case Optimizer::SGD:
      return 0;
    case Optimizer::ROWWISE_ADAGRAD:
      return 1;
    case Optimizer::ADAGRAD:
      return features;
    case Optimizer::SPARSE_ADAM:
      return 2 * features;
    default:
      return std::nullopt;
  }
}

RowRule::RowRule(const Optimizer& optimizer, const Hyperparameters& now, double to_mean,
                 int64_t features)
    : kind_(optimizer.kind()),
      features_(features),
      to_mean_(static_cast<float>(optimizer.maximize() ? -to_mean : to_mean)),
      rate_(static_cast<float>(RateOf(optimizer, now))),
      eps_(static_cast<float>(now.eps)),
      first_square_(static_cast<float>(optimizer.initial_accumulator_value())),
      one_minus_beta1_(static_cast<float>(1 - now.beta1)),
      one_minus_beta2_(static_cast<float>(1 - now.beta2)) {}

bool RowRule::Apply(const float* gradient, float* row) const {
  if (kind_ == Optimizer::ADAGRAD) {
    Adagrad(gradient, row);
  } else if (kind_ == Optimizer::ROWWISE_ADAGRAD) {
    RowwiseAdagrad(gradient, row);
  } else if (kind_ == Optimizer::SPARSE_ADAM) {
    Adam(gradient, row);
  } else {
    for (int64_t i = 0; i < features_; ++i) row[i] -= rate_ * (to_mean_ * gradient[i]);
  }
  int failures = 0;
  for (int64_t i = 0; i < features_; ++i)
    failures += std::abs(row[i]) <= std::numeric_limits<float>::max() ? 0 : 1;
  return failures == 0;
}

void RowRule::Adagrad(const float* gradient, float* row) const {
  float* squares = row + features_;
#pragma GCC ivdep
  for (int64_t i = 0; i < features_; ++i) {
    const float mean = to_mean_ * gradient[i];
    squares[i] += mean * mean;
    row[i] -= rate_ * (mean / (std::sqrt(squares[i] + first_square_) + eps_));
  }
}

void RowRule::RowwiseAdagrad(const float* gradient, float* row) const {
  float sum = 0;
  for (int64_t i = 0; i < features_; ++i) {
    const float mean = to_mean_ * gradient[i];
    sum += mean * mean;
  }
  float& square = row[features_];
  square += sum / static_cast<float>(features_);
  const float root = std::sqrt(square + first_square_) + eps_;
  for (int64_t i = 0; i < features_; ++i) row[i] -= rate_ * (to_mean_ * gradient[i] / root);
}

void RowRule::Adam(const float* gradient, float* row) const {
  float* means = row + features_;
  float* squares = means + features_;
#pragma GCC ivdep
  for (int64_t i = 0; i < features_; ++i) {
    const float mean = to_mean_ * gradient[i];
    means[i] += one_minus_beta1_ * (mean - means[i]);
    squares[i] += one_minus_beta2_ * (mean * mean - squares[i]);
    row[i] -= rate_ * (means[i] / (std::sqrt(squares[i]) + eps_));
  }
}

}  // namespace tally
