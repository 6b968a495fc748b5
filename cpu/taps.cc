#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "cpu/own_convs.h"
#include "cpu/products/product.h"
#include "cpu/unpacked_linear.h"

namespace tally::cpu {
namespace {

using Terms = std::vector<Product::Term>;

constexpr int64_t kMostPixels = 16;
// Columns that are taken through all pixels before the next, so that their filters stay in cache.
constexpr int64_t kPanelsAtOnce = 4;
// Rows of the filters' gradient that are written side by side.
constexpr int64_t kOutputsAtOnce = 6;

// A tap that lies on real input, when it makes one pixel of the output.
struct TapUse {
  int tap;
  int64_t input;  // Pixels.
  int64_t output;
};

// In order of tap.
std::vector<TapUse> TapUsesOf(const Window& window, const OpSpec& spec) {
  std::vector<TapUse> uses;
  for (int tap = 0; tap < window.kernel[0] * window.kernel[1]; ++tap) {
    for (int64_t pixel = 0; pixel < spec.out.pixels(); ++pixel) {
      const int64_t row = pixel / spec.out.width * window.stride[0] +
                          tap / window.kernel[1] * window.dilation[0] - window.padding[0];
      const int64_t column = pixel % spec.out.width * window.stride[1] +
                             tap % window.kernel[1] * window.dilation[1] - window.padding[1];
      if (Range{0, spec.in.height}.Contains(row) && Range{0, spec.in.width}.Contains(column)) {
        uses.push_back({tap, row * spec.in.width + column, pixel});
      }
    }
  }
  return uses;
}

Filters FiltersOf(const op::Conv& op, const OpSpec& spec, absl::Span<const TapUse> uses) {
  Filters filters{op.weight, spec.out.channels, spec.in.channels,
                  static_cast<int>(op.window.kernel[0] * op.window.kernel[1])};
  for (const TapUse& use : uses) {
    if (filters.live.empty() || filters.live.back() != use.tap) filters.live.push_back(use.tap);
  }
  return filters;
}

size_t PlaceOf(int tap, const Filters& filters) {
  return std::ranges::lower_bound(filters.live, tap) - filters.live.begin();
}

// Makes each pixel of one image from some of the other's, for all examples at once. The filters are
// packed as [panel][live tap][depth][column].
class Direction {
 public:
  Direction(const Filters& filters, absl::Span<const TapUse> uses, const OpSpec& spec,
            bool backward, PlanContext context)
      : filters_(filters),
        backward_(backward),
        examples_(spec.examples),
        from_(backward ? spec.out : spec.in),
        to_(backward ? spec.in : spec.out),
        panel_(std::ssize(filters.live) * from_.channels * kPanel),
        // With room for the last products to look ahead into.
        packing_(context.packings.Request(filters.tensor, backward ? "taps back" : "taps",
                                          (to_.channels / kPanel + kPanelsAtOnce) * panel_)),
        terms_(to_.pixels()) {
    for (const auto& [tap, input, output] : uses) {
      const auto place = static_cast<int64_t>(PlaceOf(tap, filters));
      terms_[backward ? input : output].push_back(
          {(backward ? output : input) * from_.channels, place * from_.channels * kPanel});
    }
  }

  void Run(const Pass& pass, const float* from, const float* bias, bool rectifies,
           float* to) const {
    const int64_t panels = to_.channels / kPanel;
    const float* packed = Packed(pass);
    for (int64_t first = 0; first < panels; first += kPanelsAtOnce) {
      const int64_t count = std::min(kPanelsAtOnce, panels - first);
      // The next pixels use these panels again, so only a lone one moves on within them.
      const float* ahead = packed + (first + (to_.pixels() == 1 ? 1 : count)) * panel_;
      const int64_t share = count * panel_ / to_.pixels();
      for (int64_t pixel = 0; pixel < to_.pixels(); ++pixel) {
        Multiply({.rows = examples_,
                  .columns = count * kPanel,
                  .depth = from_.channels,
                  .a = from,
                  .a_row = from_.size(),
                  .a_step = 1,
                  .b = packed + first * panel_,
                  .b_step = kPanel,
                  .b_panel = panel_,
                  .c = to + pixel * to_.channels + first * kPanel,
                  .c_row = to_.size(),
                  .terms = terms_[pixel],
                  .bias = bias == nullptr ? nullptr : bias + first * kPanel,
                  .ahead = absl::MakeSpan(ahead + pixel * share, share),
                  .rectifies = rectifies});
      }
    }
  }

 private:
  const float* Packed(const Pass& pass) const {
    const float* weights = pass.Weight(filters_.tensor);
    if (backward_ && filters_.taps == 1 && !filters_.live.empty() &&
        filters_.inputs * filters_.outputs >= kUncachedWeights) {
      return pass.weights.Packed(
          packing_, filters_.outputs / kPanel,
          [&](int64_t block, float* all) { filters_.StreamBackwardBlock(weights, block, all); });
    }
    return pass.weights.Packed(packing_, to_.channels / kPanel, [&](int64_t panel, float* all) {
      filters_.GatherPanel(weights, backward_, panel, all + panel * panel_);
    });
  }

  const Filters& filters_;
  bool backward_;
  int64_t examples_;
  Dims from_;
  Dims to_;
  int64_t panel_;
  int packing_;
  std::vector<Terms> terms_;  // By pixel that is made.
};

class Taps final : public Kernel {
 public:
  Taps(const op::Conv& op, const OpSpec& spec, absl::Span<const TapUse> uses, PlanContext context)
      : op_(op),
        spec_(spec),
        filters_(FiltersOf(op, spec, uses)),
        by_tap_(filters_.live.size()),
        staging_(context.resources.staging) {
    if (filters_.taps == 1 && UnpackedLinear::Suits(spec) && uses.size() == 1) {
      unpacked_.emplace(spec, staging_);
    } else {
      forward_.emplace(filters_, uses, spec, /*backward=*/false, context);
    }
    if (spec.dx != nullptr) backward_.emplace(filters_, uses, spec, /*backward=*/true, context);
    if (!spec.trains) return;
    context.packings.WritesGradientOf(filters_);
    context.packings.FoldsGradientOf(op.weight);
    staging_.Reserve(StagedInput() * spec.in.pixels() + StagedOutput() * spec.out.pixels());
    for (const auto& [tap, input, output] : uses) {
      by_tap_[PlaceOf(tap, filters_)].push_back({output * StagedOutput(), input * StagedInput()});
    }
  }

  void Forward(const Pass& pass) override {
    if (unpacked_) unpacked_->Run(pass.Weight(op_.weight), pass.Weight(op_.bias), spec_.then_relu);
    if (forward_) forward_->Run(pass, spec_.x, pass.Weight(op_.bias), spec_.then_relu, spec_.y);
  }

  void Backward(const Pass& pass) override {
    if (backward_) backward_->Run(pass, spec_.dy, nullptr, /*rectifies=*/false, spec_.dx);
    if (!spec_.trains) return;
    SumBiasGradient(spec_, pass.Gradient(op_.bias));
    float* x = staging_.data();
    float* dy = x + StagedInput() * spec_.in.pixels();
    StageInput(x);
    StageOutputGradient(dy);
    const int64_t row = filters_.taps * filters_.inputs;
    const int64_t start = pass.layout.RangeOf(op_.weight).lo;
    float* gradients = pass.onto.empty() ? pass.gradients : pass.onto.back();
    for (int64_t first = 0; first < filters_.outputs; first += kOutputsAtOnce) {
      // Each product fetches where the one below it will write, which is not in any cache.
      const int64_t below =
          std::clamp<int64_t>(filters_.outputs - first - kOutputsAtOnce, 0, kOutputsAtOnce);
      const int64_t share = std::ssize(by_tap_) == filters_.taps ? below * filters_.inputs : 0;
      for (int64_t i = 0; i < std::ssize(by_tap_); ++i) {
        const float* ahead =
            share == 0 ? nullptr : gradients + start + (first + kOutputsAtOnce) * row + i * share;
        const int64_t at = start + first * row + filters_.live[i] * filters_.inputs;
        Multiply({.rows = std::min(kOutputsAtOnce, filters_.outputs - first),
                  .columns = filters_.inputs,
                  .depth = spec_.examples,
                  .a = dy + first,
                  .a_row = 1,
                  .a_step = Pitch(filters_.outputs),
                  .b = x,
                  .b_step = kPanel,
                  .b_panel = spec_.examples * kPanel,
                  .c = gradients + at,
                  .c_row = row,
                  .terms = by_tap_[i],
                  .ahead = absl::MakeSpan(ahead, share),
                  .addends = pass.onto,
                  .addends_at = at});
      }
    }
  }

 private:
  // The floats of one pixel of all examples.
  int64_t StagedInput() const { return spec_.examples * spec_.in.channels; }
  int64_t StagedOutput() const { return spec_.examples * Pitch(spec_.out.channels); }

  // As [pixel][panel][example][channel], so that a product reads it from end to end.
  void StageInput(float* to) const {
    for (int64_t at = 0; at < spec_.in.size(); at += kPanel) {
      for (int64_t example = 0; example < spec_.examples; ++example, to += kPanel) {
        std::memcpy(to, spec_.x + example * spec_.in.size() + at, kPanel * sizeof(float));
      }
    }
  }

  // As [pixel][example][channel]. Where they are, examples lie a power of two apart, and would all
  // fall into one set of the cache.
  void StageOutputGradient(float* to) const {
    const Dims dims = spec_.out;
    for (int64_t pixel = 0; pixel < dims.pixels(); ++pixel) {
      for (int64_t example = 0; example < spec_.examples; ++example, to += Pitch(dims.channels)) {
        std::copy_n(spec_.dy + example * dims.size() + pixel * dims.channels, dims.channels, to);
      }
    }
  }

  op::Conv op_;
  OpSpec spec_;
  Filters filters_;
  std::optional<UnpackedLinear> unpacked_;  // In place of `forward_`.
  std::optional<Direction> forward_;
  std::optional<Direction> backward_;
  std::vector<Terms> by_tap_;  // For the filters' gradient.
  Scratch& staging_;
};

}  // namespace

bool SuitsTaps(const OpSpec& spec) {
  return spec.out.pixels() <= kMostPixels && spec.in.pixels() <= 4 * kMostPixels &&
         spec.in.channels % kPanel == 0 && spec.out.channels % kPanel == 0;
}

std::unique_ptr<Kernel> PlanTaps(const op::Conv& op, const OpSpec& spec, PlanContext context) {
  return WithRelu(std::make_unique<Taps>(op, spec, TapUsesOf(op.window, spec), context),
                  ReluLeft::kBackward, spec, context);
}

}  // namespace tally::cpu
