#include <cmath>
#include <cstdint>
#include <vector>

#include "cpu/channel_sums.h"
#include "cpu/ops/families.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace tally::cpu {
namespace {

// One example at a time, which stays in the cache between passes.
class GroupNorm final : public Kernel {
 public:
  explicit GroupNorm(const OpSpec& spec)
      : groups_(spec.node->Int("groups")),
        eps_(spec.node->Float("eps")),
        weight_(spec.node->Tensor("weight")),
        bias_(spec.node->Tensor("bias")),
        spec_(spec),
        channels_(spec.in.channels),
        width_(channels_ / groups_),
        inverse_deviations_(spec.examples * groups_),
        means_(spec.examples * channels_),
        scales_(means_.size()),
        zeros_(channels_),
        moments_(means_.size()),
        sums_(spec.dy == nullptr ? 0 : means_.size()) {}

  void Forward(const Pass& pass) override {
    ParallelFor(spec_.examples, [&](int64_t example) {
      MeasureChannels(RowsOf(example), spec_.x, [&](int64_t c, Moments moments) {
        moments_[example * channels_ + c] = moments;
      });
      for (int64_t group = 0; group < groups_; ++group) Normalize(pass, example, group);
      ApplyAffine(RowsOf(example), spec_.x, AffineOf(pass, example), nullptr, /*rectifies=*/false,
                  spec_.y);
    });
  }

  void Backward(const Pass& pass) override {
    ParallelFor(spec_.examples, [&](int64_t example) {
      const OutputGradient gradient{spec_.dy, spec_.x, AffineOf(pass, example)};
      SumChannels(RowsOf(example), gradient, nullptr, [&](int64_t c, GradientSums sums) {
        sums.of_products *= inverse_deviations_[example * groups_ + c / width_];
        sums_[example * channels_ + c] = sums;
      });
      if (spec_.dx == nullptr) return;
      const Scratch by_x(channels_);
      const Scratch constant(channels_);
      for (int64_t group = 0; group < groups_; ++group)
        Differentiate(pass, example, group, by_x.data(), constant.data());
      DifferentiateAffine(RowsOf(example), gradient, by_x.data(), constant.data(), spec_.dx);
    });
    if (spec_.trains) SumExamples(pass.Gradient(weight_), pass.Gradient(bias_));
  }

 private:
  Rows RowsOf(int64_t example) const {
    return {example * spec_.in.pixels(), spec_.in.pixels(), channels_};
  }
  Range ChannelsOf(int64_t group) const { return {group * width_, (group + 1) * width_}; }

  Affine AffineOf(const Pass& pass, int64_t example) const {
    return {&means_[example * channels_], &scales_[example * channels_],
            bias_ ? pass.Weight(bias_) : zeros_.data()};
  }

  static double WeightOf(const float* weights, int64_t c) {
    return weights == nullptr ? 1 : weights[c];
  }

  void Normalize(const Pass& pass, int64_t example, int64_t group) {
    const auto [lo, hi] = ChannelsOf(group);
    const Moments* moments = &moments_[example * channels_];
    double mean = 0;
    for (int64_t c = lo; c < hi; ++c) mean += moments[c].mean;
    mean /= static_cast<double>(width_);
    double variances = 0;
    for (int64_t c = lo; c < hi; ++c)
      variances += moments[c].variance + (moments[c].mean - mean) * (moments[c].mean - mean);
    const double inverse = 1 / std::sqrt(variances / static_cast<double>(width_) + eps_);
    inverse_deviations_[example * groups_ + group] = inverse;
    const float* weights = pass.Weight(weight_);
    for (int64_t c = lo; c < hi; ++c) {
      means_[example * channels_ + c] = static_cast<float>(mean);
      scales_[example * channels_ + c] = static_cast<float>(inverse * WeightOf(weights, c));
    }
  }

  // See DifferentiateAffine.
  void Differentiate(const Pass& pass, int64_t example, int64_t group, float* by_x,
                     float* constant) const {
    const auto [lo, hi] = ChannelsOf(group);
    const GradientSums* sums = &sums_[example * channels_];
    const float* weights = pass.Weight(weight_);
    double through_mean = 0;
    double through_deviation = 0;
    for (int64_t c = lo; c < hi; ++c) {
      through_mean += WeightOf(weights, c) * sums[c].of_gradient;
      through_deviation += WeightOf(weights, c) * sums[c].of_products;
    }
    const double inverse = inverse_deviations_[example * groups_ + group];
    const double share = inverse / static_cast<double>(width_ * spec_.in.pixels());
    for (int64_t c = lo; c < hi; ++c) {
      by_x[c] = static_cast<float>(-through_deviation * share * inverse);
      constant[c] = static_cast<float>(-through_mean * share);
    }
  }

  void SumExamples(float* to_weight, float* to_bias) const {
    for (int64_t c = 0; c < channels_; ++c) {
      GradientSums total{};
      for (int64_t example = 0; example < spec_.examples; ++example) {
        total.of_gradient += sums_[example * channels_ + c].of_gradient;
        total.of_products += sums_[example * channels_ + c].of_products;
      }
      to_weight[c] = static_cast<float>(total.of_products);
      to_bias[c] = static_cast<float>(total.of_gradient);
    }
  }

  int64_t groups_;
  float eps_;
  std::optional<int> weight_;
  std::optional<int> bias_;
  OpSpec spec_;
  int64_t channels_;
  int64_t width_;                           // Channels in a group.
  std::vector<double> inverse_deviations_;  // [example][group].
  // [example][channel], but for the zeros.
  std::vector<float> means_;
  std::vector<float> scales_;
  std::vector<float> zeros_;
  std::vector<Moments> moments_;
  std::vector<GradientSums> sums_;  // Their products are with the normalised x.
};

}  // namespace

KernelTable GroupNormKernels() { return {{"group_norm", {Make<GroupNorm>}}}; }

}  // namespace tally::cpu
