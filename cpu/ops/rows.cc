// Ops that take each row of the last dimension by itself.

#include "cpu/vectors/rows.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/ops/families.h"
#include "cpu/scratch.h"

namespace tally::cpu {
namespace {

// This cuts the sums for a norm's tensors, and so belongs to the arithmetic.
constexpr int64_t kRowsInPart = 32;

int64_t PartsOf(const OpSpec& spec) { return CeilDiv(spec.OutputRows().count, kRowsInPart); }

// Calls `visit(part, at)` with where each row starts, and those of one part in order.
template <typename Visit>
void ForEachRow(const OpSpec& spec, const Visit& visit) {
  const Rows rows = spec.OutputRows();
  ParallelFor(PartsOf(spec), [&](int64_t part) {
    const auto [lo, hi] =
        Range{part * kRowsInPart, (part + 1) * kRowsInPart}.Within({0, rows.count});
    for (int64_t row = lo; row < hi; ++row) visit(part, row * rows.channels);
  });
}

class LayerNorm final : public Kernel {
 public:
  explicit LayerNorm(const OpSpec& spec)
      : spec_(spec),
        weight_(spec.node->Tensor("weight")),
        bias_(spec.node->Tensor("bias")),
        norm_{spec.in.channels, spec.node->Float("eps"), !spec.node->Flag("rms")} {}

  void Forward(const Pass& pass) override {
    const float* weight = pass.Weight(weight_);
    const float* bias = pass.Weight(bias_);
    ForEachRow(spec_, [&](int64_t /*part*/, int64_t at) {
      NormalizeRow(norm_, spec_.x + at, weight, bias, spec_.y + at);
    });
  }

  void Backward(const Pass& pass) override {
    const float* weight = pass.Weight(weight_);
    const int64_t width = norm_.width;
    const Scratch sums(PartsOf(spec_) * 2 * width);  // [part][weight or bias][column]
    std::fill_n(sums.data(), PartsOf(spec_) * 2 * width, 0.0F);
    ForEachRow(spec_, [&](int64_t part, int64_t at) {
      DifferentiateNormalizedRow(norm_, spec_.x + at, weight, spec_.dy + at,
                                 {sums.data() + part * 2 * width,
                                  spec_.dx == nullptr ? nullptr : spec_.dx + at, spec_.adds_to_dx});
    });
    if (!spec_.trains) return;
    AddParts(sums.data(), pass.Gradient(weight_));
    if (bias_) AddParts(sums.data() + width, pass.Gradient(bias_));
  }

 private:
  void AddParts(const float* sums, float* to) const {
    for (int64_t column = 0; column < norm_.width; ++column) {
      double total = 0;
      for (int64_t part = 0, parts = PartsOf(spec_); part < parts; ++part)
        total += sums[part * 2 * norm_.width + column];
      to[column] = static_cast<float>(total);
    }
  }

  OpSpec spec_;
  std::optional<int> weight_;
  std::optional<int> bias_;
  RowNorm norm_;
};

class Rotary final : public Kernel {
 public:
  explicit Rotary(const OpSpec& spec)
      : spec_(spec),
        head_(spec.in.channels / spec.node->Int("heads")),
        rotations_(RotationsOf(*spec.node)) {}

  void Forward(const Pass& /*pass*/) override { Turn(spec_.x, 1, spec_.y); }
  void Backward(const Pass& /*pass*/) override { Turn(spec_.dy, -1, spec_.dx); }

 private:
  void Turn(const float* from, float sense, float* to) const {
    const int64_t width = spec_.in.channels;
    ForEachRow(spec_, [&](int64_t /*part*/, int64_t at) {
      const float* rotation = &rotations_[at / width % spec_.in.pixels() * head_];
      RotateRow(width, head_ / 2, rotation, sense, from + at, to + at);
    });
  }

  OpSpec spec_;
  int64_t head_;  // Its width.
  std::vector<float> rotations_;
};

class Softmax final : public Kernel {
 public:
  explicit Softmax(const OpSpec& spec) : spec_(spec) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachRow(spec_, [&](int64_t /*part*/, int64_t at) {
      SoftmaxRow(spec_.in.channels, spec_.x + at, spec_.y + at);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachRow(spec_, [&](int64_t /*part*/, int64_t at) {
      const int64_t end = at + spec_.in.channels;
      float mean = 0;
      for (int64_t i = at; i < end; ++i) mean += spec_.y[i] * spec_.dy[i];
      for (int64_t i = at; i < end; ++i) spec_.dx[i] = spec_.y[i] * (spec_.dy[i] - mean);
    });
  }

 private:
  OpSpec spec_;
};

}  // namespace

KernelTable RowKernels() {
  return {{"layer_norm", {.plan = Make<LayerNorm>, .adds_to_dx = true}},
          {"rotary", {Make<Rotary>}},
          {"softmax", {Make<Softmax>}}};
}

}  // namespace tally::cpu
