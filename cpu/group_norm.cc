#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/kernels.h"

namespace tally::cpu {
namespace {

// One example at a time, which stays in the cache between passes. Sums are by channel, in double
// precision, so that one pass gives a variance.
class GroupNorm final : public Kernel {
 public:
  GroupNorm(const op::GroupNorm& op, const OpSpec& spec)
      : op_(op),
        spec_(spec),
        channels_(spec.in.channels),
        width_(channels_ / op.groups),
        count_(static_cast<double>(width_ * spec.in.pixels())),
        moments_(spec.examples * op.groups),
        sums_(channels_),
        lines_(channels_) {}

  void Forward(const Pass& pass) override {
    const float* bias = pass.Weight(op_.bias);
    for (int64_t example = 0; example < spec_.examples; ++example) {
      const int64_t start = example * spec_.in.size();
      SumChannels(spec_.x + start, spec_.x + start);
      for (int64_t group = 0; group < op_.groups; ++group) {
        Sums total;
        for (int64_t c = group * width_; c < (group + 1) * width_; ++c) {
          total.of_values += sums_[c].of_values;
          total.of_products += sums_[c].of_products;
        }
        const double mean = total.of_values / count_;
        const double variance = std::max(total.of_products / count_ - mean * mean, 0.0);
        const double scale = 1 / std::sqrt(variance + op_.eps);
        moments_[example * op_.groups + group] = {mean, scale};
        for (int64_t c = group * width_; c < (group + 1) * width_; ++c) {
          lines_[c] = {.mean = Narrow(mean),
                       .by_x = Narrow(scale * WeightOf(pass, c)),
                       .constant = bias == nullptr ? 0 : bias[c]};
        }
      }
      for (int64_t at = start; at < start + spec_.in.size(); at += channels_) {
        for (int64_t c = 0; c < channels_; ++c) spec_.y[at + c] = lines_[c](spec_.x[at + c]);
      }
    }
  }

  void Backward(const Pass& pass) override {
    if (spec_.trains) {
      std::fill_n(pass.Gradient(op_.weight), channels_, 0.0F);
      std::fill_n(pass.Gradient(op_.bias), channels_, 0.0F);
    }
    for (int64_t example = 0; example < spec_.examples; ++example) {
      const int64_t start = example * spec_.in.size();
      SumChannels(spec_.dy + start, spec_.x + start);
      for (int64_t group = 0; group < op_.groups; ++group) {
        Differentiate(pass, group, moments_[example * op_.groups + group]);
      }
      if (spec_.dx == nullptr) continue;
      for (int64_t at = start; at < start + spec_.in.size(); at += channels_) {
        for (int64_t c = 0; c < channels_; ++c) {
          spec_.dx[at + c] = lines_[c].by_dy * spec_.dy[at + c] + lines_[c](spec_.x[at + c]);
        }
      }
    }
  }

 private:
  struct Moments {
    double mean;
    double scale;  // What makes the variance 1.
  };
  struct Sums {
    double of_values = 0;
    double of_products = 0;
  };
  // Within a channel of one example, both y and dx are linear.
  struct Line {
    float mean;
    float by_x;
    float by_dy;
    float constant;

    float operator()(float x) const { return (x - mean) * by_x + constant; }
  };

  static float Narrow(double value) { return static_cast<float>(value); }

  double WeightOf(const Pass& pass, int64_t channel) const {
    return op_.weight ? pass.Weight(op_.weight)[channel] : 1;
  }

  void SumChannels(const float* values, const float* factors) {
    std::ranges::fill(sums_, Sums());
    for (int64_t at = 0; at < spec_.in.size(); at += channels_) {
      for (int64_t c = 0; c < channels_; ++c) {
        sums_[c].of_values += values[at + c];
        sums_[c].of_products += double{values[at + c]} * factors[at + c];
      }
    }
  }

  // Turns the sums of dy into a group's lines, and its share of the tensors' gradients.
  void Differentiate(const Pass& pass, int64_t group, Moments moments) {
    const auto [mean, scale] = moments;
    double through_mean = 0;
    double through_scale = 0;
    for (int64_t c = group * width_; c < (group + 1) * width_; ++c) {
      const double to_weight = (sums_[c].of_products - mean * sums_[c].of_values) * scale;
      through_mean += WeightOf(pass, c) * sums_[c].of_values / count_;
      through_scale += WeightOf(pass, c) * to_weight / count_;
      if (!spec_.trains) continue;
      pass.Gradient(op_.weight)[c] += Narrow(to_weight);
      pass.Gradient(op_.bias)[c] += Narrow(sums_[c].of_values);
    }
    for (int64_t c = group * width_; c < (group + 1) * width_; ++c) {
      lines_[c] = {.mean = Narrow(mean),
                   .by_x = Narrow(-scale * scale * through_scale),
                   .by_dy = Narrow(scale * WeightOf(pass, c)),
                   .constant = Narrow(-scale * through_mean)};
    }
  }

  op::GroupNorm op_;
  OpSpec spec_;
  int64_t channels_;
  int64_t width_;                 // Channels in a group.
  double count_;                  // Values in a group.
  std::vector<Moments> moments_;  // [example][group].
  std::vector<Sums> sums_;
  std::vector<Line> lines_;
};

}  // namespace

std::unique_ptr<Kernel> PlanKernel(const op::GroupNorm& op, const OpSpec& spec,
                                   PlanContext /*context*/) {
  return std::make_unique<GroupNorm>(op, spec);
}

}  // namespace tally::cpu
