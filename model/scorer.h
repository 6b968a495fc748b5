#pragma once

#include <cmath>
#include <cstdint>

#include "common/host_device.h"
#include "common/portable_math.h"

namespace tally {

// One example's share of a slice's Totals.
struct Score {
  double loss;
  double correct;
  double weight;  // Its share of the loss's denominator.
};

// The losses' arithmetic, for every back end. A call scores one example.
struct Scorer {
  enum class Loss : uint8_t { kCrossEntropy, kBinaryCrossEntropy, kSquaredError };

  Loss loss;
  int64_t width;
  const float* outputs;   // [example][width].
  const int32_t* labels;  // The targets, as in Batch; one of the two is null.
  const float* values;
  float* gradient;  // Of the summed loss, by the outputs. May be null.
  Score* scores;
  // For cross-entropy.
  double smoothing = 0;
  const float* class_weights = nullptr;  // Null if all are 1.

  TALLY_HOST_DEVICE void operator()(int64_t example) const {
    const int64_t start = example * width;
    const Row row{width, outputs + start, labels == nullptr ? -1 : labels[example],
                  values == nullptr ? nullptr : values + start,
                  gradient == nullptr ? nullptr : gradient + start};
    const auto terms = static_cast<double>(width);
    switch (loss) {
      case Loss::kCrossEntropy:
        scores[example] = {row.CrossEntropy(*this), row.Correct(), WeightOf(row.label)};
        break;
      case Loss::kBinaryCrossEntropy:
        scores[example] = {row.BinaryCrossEntropy(), row.Correct(), terms};
        break;
      case Loss::kSquaredError:
        scores[example] = {row.SquaredError(), 0, terms};
        break;
    }
  }

 private:
  TALLY_HOST_DEVICE double WeightOf(int64_t label) const {
    return class_weights == nullptr ? 1 : class_weights[label];
  }
  // How much an example of class `label` counts as one of class `i`.
  TALLY_HOST_DEVICE double Share(int64_t label, int64_t i) const {
    return WeightOf(i) *
           ((i == label ? 1 - smoothing : 0) + smoothing / static_cast<double>(width));
  }

  struct Row {
    int64_t width;
    const float* outputs;
    int32_t label;
    const float* values;
    float* gradient;

    TALLY_HOST_DEVICE double CrossEntropy(const Scorer& scorer) const {
      const double largest = outputs[Largest()];
      double sum = 0;
      for (int64_t i = 0; i < width; ++i) sum += portable::Exp(outputs[i] - largest);
      const double log_sum = largest + portable::Log(sum);
      double shares = 0;
      double entropy = 0;
      for (int64_t i = 0; i < width; ++i) {
        shares += scorer.Share(label, i);
        entropy += scorer.Share(label, i) * (log_sum - outputs[i]);
      }
      for (int64_t i = 0; gradient != nullptr && i < width; ++i) {
        SetGradient(i, shares * portable::Exp(outputs[i] - log_sum) - scorer.Share(label, i));
      }
      return entropy;
    }

    TALLY_HOST_DEVICE double BinaryCrossEntropy() const {
      double sum = 0;
      for (int64_t i = 0; i < width; ++i) {
        const double logit = outputs[i];
        const double small = portable::Exp(-std::abs(logit));  // At most 1, so nothing overflows.
        sum += (logit < 0 ? 0 : logit) - logit * Target(i) + portable::Log(1 + small);
        SetGradient(i, (logit >= 0 ? 1 : small) / (1 + small) - Target(i));
      }
      return sum;
    }

    TALLY_HOST_DEVICE double SquaredError() const {
      double sum = 0;
      for (int64_t i = 0; i < width; ++i) {
        const double error = outputs[i] - Target(i);
        sum += error * error;
        SetGradient(i, 2 * error);
      }
      return sum;
    }

    // Without a label, the share of outputs that fall on their target's side of one half.
    TALLY_HOST_DEVICE double Correct() const {
      if (values == nullptr) return Largest() == label ? 1 : 0;
      int64_t right = 0;
      for (int64_t i = 0; i < width; ++i) right += (outputs[i] > 0) == (values[i] > 0.5F) ? 1 : 0;
      return static_cast<double>(right) / static_cast<double>(width);
    }

    TALLY_HOST_DEVICE double Target(int64_t i) const {
      if (values != nullptr) return values[i];
      return i == label ? 1 : 0;
    }

    TALLY_HOST_DEVICE int64_t Largest() const {
      int64_t largest = 0;
      for (int64_t i = 1; i < width; ++i) {
        if (outputs[largest] < outputs[i]) largest = i;
      }
      return largest;
    }

    TALLY_HOST_DEVICE void SetGradient(int64_t i, double value) const {
      if (gradient != nullptr) gradient[i] = static_cast<float>(value);
    }
  };
};

}  // namespace tally
