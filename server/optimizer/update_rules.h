#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/base/host_device.h"

namespace tally::proto {
class Tensor;  // nvcc cannot read its header.
}

// Every optimizer: what its step does to one weight, written once for the host and for GPUs. Every
// operation is a correctly rounded one, with no contraction and with denormals kept, so any
// processor gives the same bits.
//
// A rule's Next<kMoments> returns the new weight, and updates that weight's moments. A new
// optimizer needs its cases in rule_choice.cc; and a new rule, its place in
// SegmentUpdate. A rule with momentum moves along a Blend, which is how it does `catch_up`.
namespace tally::rule {

inline constexpr int kMostMoments = 3;
using Moments = std::array<float, kMostMoments>;

TALLY_HOST_DEVICE inline bool IsFinite(float value) { return std::abs(value) <= 0x1.fffffep127F; }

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
  float undamped;  // The share of the gradient that enters the velocity.
  Blend blend;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    gradient = Decayed(gradient, weight, weight_decay);
    if constexpr (kMoments == 1) {
      moments[0] = momentum * moments[0] + undamped * gradient;
      gradient = blend.Of(moments[0], gradient);
    }
    return weight - lr * gradient;
  }
};

struct Asgd {
  float eta;
  float weight_decay;
  float shrink;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& /*moments*/) const {
    return weight * shrink - eta * Decayed(gradient, weight, weight_decay);
  }
};

// NAdam and RAdam differ only in their numbers. A third moment is AMSGrad's greatest square.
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
    float square = beta2 * moments[1] + one_minus_beta2 * gradient * gradient;
    moments[0] = mean;
    moments[1] = square;
    if constexpr (kMoments == 3) moments[2] = square = moments[2] > square ? moments[2] : square;
    const float denominator = std::sqrt(square) * unbias_root + eps;
    return weight * shrink - step_size * (blend.Of(mean, gradient) / denominator);
  }
};

struct Adamax {
  float weight_decay;
  float one_minus_beta1;
  float beta2;
  float step_size;  // lr / (1 - beta1^t)
  float eps;
  Blend blend;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    gradient = Decayed(gradient, weight, weight_decay);
    moments[0] += one_minus_beta1 * (gradient - moments[0]);
    const float faded = beta2 * moments[1];
    const float latest = std::abs(gradient) + eps;
    moments[1] = faded > latest ? faded : latest;
    return weight - step_size * (blend.Of(moments[0], gradient) / moments[1]);
  }
};

// RMSprop and Adagrad divide by the root of square = keep * square + add * gradient^2. If it is
// centered, the second moment is the mean. One more is the velocity.
template <bool kCentered>
struct Rms {
  float lr;
  float weight_decay;
  float start;  // The square before the first step; later, 0.
  float keep;
  float add;
  float eps;
  float momentum;
  Blend blend;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    gradient = Decayed(gradient, weight, weight_decay);
    moments[0] = keep * (moments[0] + start) + add * gradient * gradient;
    float square = moments[0];
    if constexpr (kCentered) {
      moments[1] += add * (gradient - moments[1]);
      square -= moments[1] * moments[1];
    }
    float stride = gradient / (std::sqrt(square) + eps);
    if constexpr (kMoments == (kCentered ? 3 : 2)) {
      moments[kMoments - 1] = momentum * moments[kMoments - 1] + stride;
      stride = blend.Of(moments[kMoments - 1], stride);
    }
    return weight - lr * stride;
  }
};

// Its moments are the mean squares of the gradient and of the stride.
struct Adadelta {
  float lr;
  float weight_decay;
  float keep;
  float add;
  float eps;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    gradient = Decayed(gradient, weight, weight_decay);
    moments[0] = keep * moments[0] + add * gradient * gradient;
    const float stride = std::sqrt(moments[1] + eps) / std::sqrt(moments[0] + eps) * gradient;
    moments[1] = keep * moments[1] + add * stride * stride;
    return weight - lr * stride;
  }
};

// Its moments are the gradient before, and the length of the stride.
struct Rprop {
  float start;  // That length before the first step; later, 0.
  float shrink;
  float grow;
  float shortest;
  float longest;

  template <int kMoments>
  TALLY_HOST_DEVICE float Next(float weight, float gradient, Moments& moments) const {
    const float agreement = gradient * moments[0];
    float length = moments[1] + start;
    length *= agreement > 0 ? grow : 1;
    length *= agreement < 0 ? shrink : 1;
    length = length < shortest ? shortest : length;
    moments[1] = length > longest ? longest : length;
    moments[0] = agreement < 0 ? 0 : gradient;
    const float sign = (moments[0] > 0 ? 1.0F : 0.0F) - (moments[0] < 0 ? 1.0F : 0.0F);
    // Its sign alone would hide a gradient that has overflowed.
    return IsFinite(gradient) ? weight - sign * moments[1] : gradient;
  }
};

// These two need a whole tensor, and only the host runs them; see whole_rules.h.
struct Muon {
  const proto::Tensor* tensor;
  float lr;  // Adjusted to the shape.
  float shrink;
  float one_minus_momentum;
  Blend blend;
  float eps;
  int steps;
  std::array<float, 3> coefficients;
};

struct Adafactor {
  const proto::Tensor* tensor;
  float relative_step;
  float shrink;
  float add;  // The share of this step's squares.
  float eps1;
  float eps2;
  float clip;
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
  enum class Kind : uint8_t {
    kKeep,
    kIncrement,
    kAverage,
    kSgd,
    kAsgd,
    kAdam,
    kAdamax,
    kRms,
    kCenteredRms,
    kAdadelta,
    kRprop,
    kMuon,
    kAdafactor
  };

  // The averaged weights, for `ema`. They follow once the new weights are final.
  struct Ema {
    const float* before;  // Null if they are a copy of the new weights.
    float* after;         // Null if there are none, or they stay as they are.
    float share;          // 1 - decay
  };

  Kind kind;
  int64_t size;
  RootFloats sum;
  float to_mean;  // One over the loss's denominator.
  const float* weights;
  float* new_weights;
  std::array<float*, rule::kMostMoments> moments;  // Null if the rule does without.
  union {
    rule::Average average;
    rule::Sgd sgd;
    rule::Asgd asgd;
    rule::Adam adam;
    rule::Adamax adamax;
    rule::Rms<false> rms;
    rule::Rms<true> centered_rms;
    rule::Adadelta adadelta;
    rule::Rprop rprop;
    rule::Muon muon;
    rule::Adafactor adafactor;
  };
  Ema ema;

  bool is_whole() const { return kind == Kind::kMuon || kind == Kind::kAdafactor; }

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
      case Kind::kAsgd:
        return sweep(Step<rule::Asgd, 0>{*this, asgd});
      case Kind::kAdam:
        return moments[2] == nullptr ? sweep(Step<rule::Adam, 2>{*this, adam})
                                     : sweep(Step<rule::Adam, 3>{*this, adam});
      case Kind::kAdamax:
        return sweep(Step<rule::Adamax, 2>{*this, adamax});
      case Kind::kRms:
        return moments[1] == nullptr ? sweep(Step<rule::Rms<false>, 1>{*this, rms})
                                     : sweep(Step<rule::Rms<false>, 2>{*this, rms});
      case Kind::kCenteredRms:
        return moments[2] == nullptr ? sweep(Step<rule::Rms<true>, 2>{*this, centered_rms})
                                     : sweep(Step<rule::Rms<true>, 3>{*this, centered_rms});
      case Kind::kAdadelta:
        return sweep(Step<rule::Adadelta, 2>{*this, adadelta});
      case Kind::kRprop:
        return sweep(Step<rule::Rprop, 2>{*this, rprop});
      case Kind::kKeep:
      case Kind::kIncrement:
      case Kind::kMuon:
      case Kind::kAdafactor:
        break;
    }
    return true;
  }

  // Brings one of the averaged weights up to date.
  [[gnu::always_inline]] TALLY_HOST_DEVICE void Follow(int64_t i) const {
    const float weight = new_weights[i];
    if (ema.before == nullptr) {
      ema.after[i] = weight;
      return;
    }
    const float before = ema.before[i];
    // A running minimum starts at infinity, from where no average would come back.
    ema.after[i] = rule::IsFinite(before) ? before + ema.share * (weight - before) : weight;
  }

  // For kIncrement. Like kKeep, it has no gradient, and perhaps no floats.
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
      if constexpr (kMoments > 2) own[2] = moments[2][i];
      const float weight = rule.template Next<kMoments>(weights[i], sum * to_mean, own);
      if constexpr (kMoments > 0) moments[0][i] = own[0];
      if constexpr (kMoments > 1) moments[1][i] = own[1];
      if constexpr (kMoments > 2) moments[2][i] = own[2];
      new_weights[i] = weight;
      return rule::IsFinite(weight);
    }

    // Copies, which no store can alias.
    Rule rule;
    float to_mean;
    const float* weights;
    float* new_weights;
    std::array<float*, rule::kMostMoments> moments;
  };
};

// A segment's squared length is summed in doubles: in this many interleaved parts, and whatever is
// left over in the first. The parts are then added in order.
inline constexpr int kSquareParts = 8;

}  // namespace tally
