#pragma once

#include <cmath>
#include <cstdint>

#include "common/base/host_device.h"
#include "common/numbers/portable_math.h"

namespace tally {

// One example's share of a slice's Totals.
struct Score {
  static constexpr Score OfObjective(float output, int64_t place) {
    return place == 0 ? Score{output, 0, 1, output} : Score{0, 0, 0, output};
  }

  double loss;
  double correct;
  double weight;  // Its share of the loss's denominator.
  float output;   // Of an `objective`.
};

// Goes through an example's outputs one after the other. A GPU has a block of threads do the same.
struct InOrder {
  // Folds term(0) ... term(count - 1) into `start`, which `combine` may take any number of times.
  template <typename T, typename Term, typename Combine>
  TALLY_HOST_DEVICE T Reduce(int64_t count, T start, const Term& term,
                             const Combine& combine) const {
    for (int64_t i = 0; i < count; ++i) start = combine(start, term(i));
    return start;
  }
  template <typename Term>
  TALLY_HOST_DEVICE double Sum(int64_t count, const Term& term) const {
    return Reduce(count, 0.0, term, [](double a, double b) { return a + b; });
  }
};

// The losses' arithmetic, for every back end.
struct Scorer {
  enum class Loss : uint8_t { kCrossEntropy, kBinaryCrossEntropy, kSquaredError };

  Loss loss;
  int64_t width;
  const float* outputs;   // [example][width].
  const int32_t* labels;  // The targets, as in Batch; one of the two is null.
  const float* values;    // For cross-entropy, each class's probability.
  float* gradient;        // Of the summed loss, by the outputs. May be null.
  // For cross-entropy.
  double smoothing = 0;
  const float* class_weights = nullptr;  // Null if all are 1.

  template <typename Order = InOrder>
  TALLY_HOST_DEVICE Score operator()(int64_t example, Order order = {}) const {
    const int64_t start = example * width;
    const Row<Order> row{order,
                         width,
                         outputs + start,
                         labels == nullptr ? -1 : labels[example],
                         values == nullptr ? nullptr : values + start,
                         gradient == nullptr ? nullptr : gradient + start};
    const auto terms = static_cast<double>(width);
    if (loss == Loss::kSquaredError) return {row.SquaredError(), 0, terms};
    if (loss == Loss::kBinaryCrossEntropy) return {row.BinaryCrossEntropy(), row.Correct(), terms};
    const int64_t largest = row.Largest();
    // As in PyTorch, class weights are in the denominator for labels, but not for probabilities.
    return {row.CrossEntropy(*this, largest), row.Target(largest),
            values == nullptr ? WeightOf(row.label) : 1};
  }

 private:
  TALLY_HOST_DEVICE double WeightOf(int64_t label) const {
    return class_weights == nullptr ? 1 : class_weights[label];
  }
  // How much an example counts as one of class `i`, which its target gives this probability.
  TALLY_HOST_DEVICE double Share(double probability, int64_t i) const {
    return WeightOf(i) * (probability * (1 - smoothing) + smoothing / static_cast<double>(width));
  }

  template <typename Order>
  struct Row {
    Order order;
    int64_t width;
    const float* outputs;
    int32_t label;
    const float* values;
    float* gradient;

    TALLY_HOST_DEVICE double CrossEntropy(const Scorer& scorer, int64_t largest) const {
      const double most = outputs[largest];
      const double sum =
          order.Sum(width, [&](int64_t i) { return portable::Exp(outputs[i] - most); });
      const double log_sum = most + portable::Log(sum);
      const double shares = order.Sum(width, [&](int64_t i) { return scorer.Share(Target(i), i); });
      return order.Sum(width, [&](int64_t i) {
        const double share = scorer.Share(Target(i), i);
        if (gradient != nullptr)
          SetGradient(i, shares * portable::Exp(outputs[i] - log_sum) - share);
        return share * (log_sum - outputs[i]);
      });
    }

    TALLY_HOST_DEVICE double BinaryCrossEntropy() const {
      return order.Sum(width, [&](int64_t i) {
        const double logit = outputs[i];
        const double small = portable::Exp(-std::abs(logit));  // At most 1, so nothing overflows.
        SetGradient(i, (logit >= 0 ? 1 : small) / (1 + small) - Target(i));
        return (logit < 0 ? 0 : logit) - logit * Target(i) + portable::Log(1 + small);
      });
    }

    TALLY_HOST_DEVICE double SquaredError() const {
      return order.Sum(width, [&](int64_t i) {
        const double error = outputs[i] - Target(i);
        SetGradient(i, 2 * error);
        return error * error;
      });
    }

    // Without a label, the share of outputs that fall on their target's side of one half.
    TALLY_HOST_DEVICE double Correct() const {
      if (values == nullptr) return Largest() == label ? 1 : 0;
      const auto is_right = [&](int64_t i) {
        return (outputs[i] > 0) == (values[i] > 0.5F) ? 1.0 : 0.0;
      };
      return order.Sum(width, is_right) / static_cast<double>(width);
    }

    TALLY_HOST_DEVICE double Target(int64_t i) const {
      if (values != nullptr) return values[i];
      return i == label ? 1 : 0;
    }

    // The first of equals.
    TALLY_HOST_DEVICE int64_t Largest() const {
      return order.Reduce(
          width, int64_t{0}, [](int64_t i) { return i; },
          [&](int64_t a, int64_t b) {
            return outputs[a] < outputs[b] || (outputs[a] == outputs[b] && b < a) ? b : a;
          });
    }

    TALLY_HOST_DEVICE void SetGradient(int64_t i, double value) const {
      if (gradient != nullptr) gradient[i] = static_cast<float>(value);
    }
  };
};

}  // namespace tally
