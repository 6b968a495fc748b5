#include "cpu/loss.h"

#include <algorithm>
#include <cmath>

#include "common/portable_math.h"

namespace tally::cpu {
namespace {

// One example's outputs.
struct Row {
  const float* outputs;
  int64_t width;
  float* gradient;

  void SetGradient(int64_t i, double value) const {
    if (gradient != nullptr) gradient[i] = static_cast<float>(value);
  }
  int64_t Largest() const { return std::max_element(outputs, outputs + width) - outputs; }
};

double CrossEntropy(Row row, int32_t label) {
  const double largest = row.outputs[row.Largest()];
  double sum = 0;
  for (int64_t i = 0; i < row.width; ++i) sum += portable::Exp(row.outputs[i] - largest);
  const double log_sum = largest + portable::Log(sum);
  for (int64_t i = 0; row.gradient != nullptr && i < row.width; ++i) {
    row.SetGradient(i, portable::Exp(row.outputs[i] - log_sum) - (i == label ? 1 : 0));
  }
  return log_sum - row.outputs[label];
}

template <typename Target>
double BinaryCrossEntropy(Row row, const Target& target) {
  double loss = 0;
  for (int64_t i = 0; i < row.width; ++i) {
    const double logit = row.outputs[i];
    const double small = portable::Exp(-std::abs(logit));  // At most 1, so nothing overflows.
    loss += std::max(logit, 0.0) - logit * target(i) + portable::Log(1 + small);
    row.SetGradient(i, (logit >= 0 ? 1 : small) / (1 + small) - target(i));
  }
  return loss;
}

double SquaredError(Row row, const float* targets) {
  double loss = 0;
  for (int64_t i = 0; i < row.width; ++i) {
    const double error = static_cast<double>(row.outputs[i]) - targets[i];
    loss += error * error;
    row.SetGradient(i, 2 * error);
  }
  return loss;
}

// The share of outputs that fall on their target's side of one half.
double ShareOnTheRightSide(Row row, const float* targets) {
  int64_t right = 0;
  for (int64_t i = 0; i < row.width; ++i) {
    right += (row.outputs[i] > 0) == (targets[i] > 0.5F) ? 1 : 0;
  }
  return static_cast<double>(right) / static_cast<double>(row.width);
}

}  // namespace

void ScoreOutputs(proto::Job::Loss loss, const Batch& batch, const float* outputs, int64_t width,
                  float* gradient, Totals& totals) {
  const bool per_example = loss == proto::Job::CROSS_ENTROPY;
  totals.examples = batch.size;
  totals.weight = static_cast<double>(per_example ? batch.size : batch.size * width);
  for (int64_t example = 0; example < batch.size; ++example) {
    const int64_t start = example * width;
    const Row row{outputs + start, width, gradient == nullptr ? nullptr : gradient + start};
    if (!batch.labels.empty()) {
      const int32_t label = batch.labels[example];
      const auto one_hot = [&](int64_t i) { return i == label ? 1.0 : 0.0; };
      totals.loss += per_example ? CrossEntropy(row, label) : BinaryCrossEntropy(row, one_hot);
      totals.correct += row.Largest() == label ? 1 : 0;
    } else if (const float* targets = &batch.values[start]; loss == proto::Job::MSE) {
      totals.loss += SquaredError(row, targets);
    } else {
      totals.loss += BinaryCrossEntropy(row, [&](int64_t i) { return double{targets[i]}; });
      totals.correct += ShareOnTheRightSide(row, targets);
    }
  }
}

}  // namespace tally::cpu
