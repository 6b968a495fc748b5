#include "cpu/products/depthwise.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "cpu/conv/methods.h"
#include "cpu/conv/partial_sums.h"
#include "cpu/conv/regions.h"
#include "cpu/scratch.h"
#include "cpu/vectors/transpose.h"

namespace tally::cpu {
namespace {

constexpr int64_t kFloatsInStrip = 8 << 10;

// Its terms read filters that lie as [tap][channel].
class Strips {
 public:
  Strips(const Convolution& op, const OpSpec& spec, bool backward)
      : channels_(spec.in.channels),
        regions_(RegionsOf(op.window, spec, backward, {channels_, channels_})),
        strips_(CutIntoStrips(regions_, CeilDiv(kFloatsInStrip, channels_))) {}

  int64_t size() const { return std::ssize(strips_); }
  void Use(int64_t i, absl::FunctionRef<void(const DepthwiseRows&)> use) const {
    Terms terms;
    regions_[strips_[i].region].ForEachTap([&](int number, int64_t offset) {
      terms.push_back({offset, number * channels_, channels_});
    });
    use({strips_[i].RowsIn(regions_), terms, channels_});
  }

 private:
  int64_t channels_;
  std::vector<Region> regions_;
  std::vector<Strip> strips_;
};

class Depthwise final : public Kernel {
 public:
  Depthwise(const Convolution& op, const OpSpec& spec, PlanContext context)
      : op_(op),
        spec_(spec),
        channels_(spec.in.channels),
        taps_(op.window.kernel[0] * op.window.kernel[1]),
        packing_(context.packings.Request(op.weight, "by tap", taps_ * channels_)),
        forward_(op, spec, /*backward=*/false) {
    if (spec.dx != nullptr) backward_.emplace(op, spec, /*backward=*/true);
  }

  void Forward(const Pass& pass) override {
    Run(pass, forward_, spec_.x, {pass.Weight(op_.bias), nullptr, spec_.then_relu}, spec_.y);
  }

  void Backward(const Pass& pass) override {
    if (backward_)
      Run(pass, *backward_, spec_.dy, {.addend = spec_.adds_to_dx ? spec_.dx : nullptr}, spec_.dx);
    if (!spec_.trains) return;
    const int64_t size = taps_ * channels_;
    const int64_t parts = PartsOfGradient(size, forward_.size());
    const Scratch by_tap(size);
    const auto write = [&](int64_t part, float* sums) {
      std::fill_n(sums, size, 0.0F);
      const Range strips = PartOf(forward_.size(), parts, part);
      for (int64_t i = strips.lo; i < strips.hi; ++i)
        forward_.Use(i, [&](auto& rows) { AccumulateDepthwise(rows, spec_.x, spec_.dy, sums); });
    };
    SumParts(parts, size, write, by_tap.data());
    Transpose(taps_, channels_, by_tap.data(), channels_, pass.Gradient(op_.weight), taps_);
  }

 private:
  void Run(const Pass& pass, const Strips& strips, const float* from, DepthwiseEnding ending,
           float* to) const {
    const float* filters = pass.weights.Packed(packing_, 1, [&](int64_t /*piece*/, float* packed) {
      Transpose(channels_, taps_, pass.Weight(op_.weight), taps_, packed, channels_);
    });
    ParallelFor(strips.size(), [&](int64_t i) {
      strips.Use(i, [&](auto& rows) { MultiplyDepthwise(rows, from, filters, ending, to); });
    });
  }

  Convolution op_;
  OpSpec spec_;
  int64_t channels_;
  int64_t taps_;
  int packing_;
  Strips forward_;
  std::optional<Strips> backward_;
};

}  // namespace

bool IsDepthwise(const Convolution& op, const OpSpec& spec) {
  return op.groups > 1 && op.groups == spec.in.channels && op.groups == spec.out.channels;
}

std::unique_ptr<Kernel> PlanDepthwise(const Convolution& op, const OpSpec& spec,
                                      PlanContext context) {
  return std::make_unique<Depthwise>(op, spec, context);
}

}  // namespace tally::cpu
