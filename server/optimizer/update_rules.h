#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "common/base/host_device.h"
#include "common/numbers/portable_math.h"

// Every optimizer: what its step does to one weight, written once for the host and for GPUs. Every
// operation is a correctly rounded one, with no contraction and with denormals kept, so any
// processor gives the same bits.
//
// A rule's Next<kMoments> returns the new weight, and updates that weight's moments. A new
// optimizer needs a case in CountMoments and in ChooseRule; and a new rule, its place in
// SegmentUpdate. A rule with momentum moves along a Blend, which is how it does `catch_up`.
namespace tally::rule {

using Moments = std::array<float, 2>;

// The weights move along `of_momentum * momentum + of_gradient * gradient`.
struct Blend {
  float of_momentum;
  float of_gradient;

  TALLY_HOST_DEVICE float Of(float momentum, float gradient) const {
    return of_gradient == 0 ? momentum : of_momentum * momentum + of_gradient * gradient;
  }
};

TALLY_HOST_DEVICE inline float Decayed(float gradient, float weight, float weight_decay) {
  return weight_decay == 0 ? gradient : gradient + weight_decay * weight;
}

// For a statistic, such as batch norm's running mean.
struct Average {
  float keep;
  float add;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float mean, Moments& /*moments*/) const {
    // A running minimum starts at infinity, and 0 times that is no 0.
    if (keep == 0 && std::abs(weight) > 0x1.fffffep127F) return add * mean;
    return keep * weight + add * mean;
  }
};

// Its moment, if it has one, is the velocity.
struct Sgd {
  float lr;
  float weight_decay;
  float momentum;
  Blend blend;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    gradient = Decayed(gradient, weight, weight_decay);
    if constexpr (kMoments == 1) {
      moments[0] = momentum * moments[0] + gradient;
      gradient = blend.Of(moments[0], gradient);
    }
    return weight - lr * gradient;
  }
};

struct Adam {
  float weight_decay;  // Adam's, which joins the gradient.
  float shrink;        // AdamW's: the factor on the weights.
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float step_size;    // lr / (1 - beta1^t)
  float unbias_root;  // 1 / sqrt(1 - beta2^t)
  float eps;
  Blend blend;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    gradient = Decayed(gradient, weight, weight_decay);
    const float mean = moments[0] + one_minus_beta1 * (gradient - moments[0]);
    const float square = beta2 * moments[1] + one_minus_beta2 * gradient * gradient;
    moments = {mean, square};
    const float denominator = std::sqrt(square) * unbias_root + eps;
    return weight * shrink - step_size * (blend.Of(mean, gradient) / denominator);
  }
};

// RMSprop and Adagrad divide by the root of square = keep * square + add * gradient^2. A second
// moment is the velocity.
struct Rms {
  float lr;
  float weight_decay;
  float keep;
  float add;
  float eps;
  float momentum;
  Blend blend;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    gradient = Decayed(gradient, weight, weight_decay);
    moments[0] = keep * moments[0] + add * gradient * gradient;
    float stride = gradient / (std::sqrt(moments[0]) + eps);
    if constexpr (kMoments == 2) {
      moments[1] = momentum * moments[1] + stride;
      stride = blend.Of(moments[1], stride);
    }
    return weight - lr * stride;
  }
};

}  // namespace tally::rule

namespace tally {

// The root of a sum tree, as its last addition, over some range of the flat vector.
struct RootFloats {
  const float* left;
  const float* right;  // Null if `left` is the whole sum.

  TALLY_HOST_DEVICE float operator[](int64_t i) const {
    return right == nullptr ? left[i] : left[i] + right[i];
  }
  RootFloats From(int64_t offset) const {
    return {left + offset, right == nullptr ? nullptr : right + offset};
  }
};

// One step of the piece of a tensor that lies in a chunk: the last addition, the mean and the rule,
// in one pass. The arrays lie where the shard does.
struct SegmentUpdate {
  enum class Kind : uint8_t { kKeep, kIncrement, kAverage, kSgd, kAdam, kRms };

  Kind kind;
  int64_t size;
  RootFloats sum;
  float to_mean;  // One over the loss's denominator.
  const float* weights;
  float* new_weights;
  std::array<float*, 2> moments;  // Null if the rule does without.
  union {
    rule::Average average;
    rule::Sgd sgd;
    rule::Adam adam;
    rule::Rms rms;
  };

  // `sweep(step)` must call `step(i, sum)` for the elements that are its to update, and return
  // whether all calls returned true. Returns whether those new weights are finite.
  template <typename Sweep>
  [[gnu::always_inline]] TALLY_HOST_DEVICE bool Run(const Sweep& sweep) const {
    switch (kind) {
      case Kind::kAverage:
        return sweep(Step<rule::Average, 0>{*this, average});
      case Kind::kSgd:
        return moments[0] == nullptr ? sweep(Step<rule::Sgd, 0>{*this, sgd})
                                     : sweep(Step<rule::Sgd, 1>{*this, sgd});
      case Kind::kAdam:
        return sweep(Step<rule::Adam, 2>{*this, adam});
      case Kind::kRms:
        return moments[1] == nullptr ? sweep(Step<rule::Rms, 1>{*this, rms})
                                     : sweep(Step<rule::Rms, 2>{*this, rms});
      case Kind::kKeep:
      case Kind::kIncrement:
        break;
    }
    return true;
  }

  // The other two kinds have no gradient, and perhaps no floats.
  TALLY_HOST_DEVICE void Increment() const {
    int64_t count = 0;
    memcpy(&count, weights, sizeof count);
    ++count;
    memcpy(new_weights, &count, sizeof count);
  }

 private:
  template <typename Rule, int kMoments>
  struct Step {
    TALLY_HOST_DEVICE Step(const SegmentUpdate& update, const Rule& rule)
        : rule(rule),
          to_mean(update.to_mean),
          weights(update.weights),
          new_weights(update.new_weights),
          moments(update.moments) {}

    [[gnu::always_inline]] TALLY_HOST_DEVICE bool operator()(int64_t i, float sum) const {
      rule::Moments own{};
      if constexpr (kMoments > 0) own[0] = moments[0][i];
      if constexpr (kMoments > 1) own[1] = moments[1][i];
      const float weight = rule.template Next<kMoments>(weights[i], sum * to_mean, own);
      if constexpr (kMoments > 0) moments[0][i] = own[0];
      if constexpr (kMoments > 1) moments[1][i] = own[1];
      new_weights[i] = weight;
      return std::abs(weight) <= 0x1.fffffep127F;
    }

    // Copies, which no store can alias.
    Rule rule;
    float to_mean;
    const float* weights;
    float* new_weights;
    std::array<float*, 2> moments;
  };
};

// The optimizer's numbers for one tensor in one step.
struct Hyperparameters {
  double lr, weight_decay, momentum, beta1, beta2, eps, alpha;
  bool nesterov;
  int64_t update;    // The tensor's own count, from 1.
  int64_t catch_up;  // The steps that a late gradient is to make up for.
};

// Momentum spreads a gradient's work over many steps. This does that of the first `steps` at once,
// and keeps the total. Nesterov's method is the case of one step. Each gradient enters the momentum
// times `share`.
inline rule::Blend Ahead(int64_t steps, double momentum, double share) {
  double of_momentum = 1;
  double of_gradient = 0;
  for (int64_t step = 0; step < steps; ++step, of_momentum *= momentum)
    of_gradient += share * of_momentum;
  return {static_cast<float>(of_momentum), static_cast<float>(of_gradient)};
}

// In these two, `Optimizer` is proto::Optimizer, which nvcc cannot read.

// How many values it keeps for each weight. Negative for a kind that this release does not know.
template <typename Optimizer>
int CountMoments(const Optimizer& optimizer) {
  const int velocity = optimizer.momentum() != 0 ? 1 : 0;
  switch (optimizer.kind()) {
    case Optimizer::SGD:
      return velocity;
    case Optimizer::ADAM:
    case Optimizer::ADAMW:
      return 2;
    case Optimizer::RMSPROP:
      return 1 + velocity;
    case Optimizer::ADAGRAD:
      return 1;
    default:
      return -1;
  }
}

// Gives `update`, which has all of its moments, its rule. Numbers that change from step to step are
// in `now`; any other option can be read from `optimizer`.
template <typename Optimizer>
void ChooseRule(const Optimizer& optimizer, const Hyperparameters& now, SegmentUpdate& update) {
  const auto f32 = [](double value) { return static_cast<float>(value); };
  const rule::Blend blend = Ahead(now.catch_up + (now.nesterov ? 1 : 0), now.momentum, 1);
  switch (optimizer.kind()) {
    case Optimizer::SGD:
      update.kind = SegmentUpdate::Kind::kSgd;
      update.sgd = {f32(now.lr), f32(now.weight_decay), f32(now.momentum), blend};
      if (now.momentum == 0) update.moments[0] = nullptr;
      return;
    case Optimizer::ADAM:
    case Optimizer::ADAMW: {
      const bool decoupled = optimizer.kind() == Optimizer::ADAMW;
      update.kind = SegmentUpdate::Kind::kAdam;
      update.adam = {
          .weight_decay = f32(decoupled ? 0 : now.weight_decay),
          .shrink = f32(decoupled ? 1 - now.lr * now.weight_decay : 1),
          .one_minus_beta1 = f32(1 - now.beta1),
          .beta2 = f32(now.beta2),
          .one_minus_beta2 = f32(1 - now.beta2),
          .step_size = f32(now.lr / (1 - portable::Pow(now.beta1, now.update + now.catch_up))),
          .unbias_root = f32(1 / std::sqrt(1 - portable::Pow(now.beta2, now.update))),
          .eps = f32(now.eps),
          .blend = Ahead(now.catch_up, now.beta1, 1 - now.beta1)};
      return;
    }
    case Optimizer::RMSPROP:
    case Optimizer::ADAGRAD: {
      const bool forgets = optimizer.kind() == Optimizer::RMSPROP;
      update.kind = SegmentUpdate::Kind::kRms;
      update.rms = {.lr = f32(now.lr),
                    .weight_decay = f32(now.weight_decay),
                    .keep = f32(forgets ? now.alpha : 1),
                    .add = f32(forgets ? 1 - now.alpha : 1),
                    .eps = f32(now.eps),
                    .momentum = f32(now.momentum),
                    .blend = blend};
      if (now.momentum == 0) update.moments[1] = nullptr;
      return;
    }
    default:
      std::abort();  // CountMoments has refused it.
  }
}

// A segment's squared length is summed in doubles: in this many interleaved parts, and whatever is
// left over in the first. The parts are then added in order.
inline constexpr int kSquareParts = 8;

}  // namespace tally
