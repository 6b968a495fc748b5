#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "cpu/own_convs.h"
#include "cpu/products/product.h"
#include "cpu/products/winograd_transforms.h"

namespace tally::cpu {
namespace {

// Tiles are taken in blocks whose planes stay in the second cache. But wide layers need many tiles
// for each pass over their filters.
constexpr int64_t kBlockFloats = 64 << 10;
constexpr int64_t kBlockOfWideLayer = 128;
// The filters' gradient is made for this many outputs at a time.
constexpr int64_t kOutputsAtOnce = 48;

Filters FiltersOf(const op::Conv& op, const OpSpec& spec) {
  const auto taps = static_cast<int>(op.window.kernel[0] * op.window.kernel[1]);
  Filters filters{op.weight, spec.out.channels, spec.in.channels, taps, std::vector<int>(taps)};
  std::iota(filters.live.begin(), filters.live.end(), 0);
  return filters;
}

// The filters' planes for one direction, as [plane][panel][depth][column].
class FilterPlanes {
 public:
  FilterPlanes(const Filters& filters, const Tiling& tiling, bool backward, PlanContext context)
      : filters_(filters),
        kernel_(tiling.kernel),
        backward_(backward),
        depth_(filters.Depth(backward)),
        panels_(CeilDiv(filters.Columns(backward), kPanel)),
        plane_(Pitch(panels_ * depth_ * kPanel)),
        // With a panel more, so that the last product too has something to look ahead to.
        packing_(context.packings.Request(filters.tensor, backward ? "planes back" : "planes",
                                          tiling.planes() * plane_ + depth_ * kPanel)),
        scratch_(context.resources.scratchpad) {
    scratch_.Reserve(filters.taps * depth_ * kPanel);
  }

  const float* Get(const Pass& pass) const {
    return pass.weights.Packed(packing_, panels_, [&](int64_t panel, float* packed) {
      filters_.GatherPanel(pass.Weight(filters_.tensor), backward_, panel, scratch_.data());
      FiltersToPlanes(kernel_, scratch_.data(), depth_ * kPanel,
                      {packed + panel * depth_ * kPanel, 0, plane_});
    });
  }

  // to = from · filters, in each of `planes`.
  void Multiply(const float* packed, int planes, int64_t rows, const Planes& from,
                const Planes& to) const {
    const int64_t panel = depth_ * kPanel;
    for (int plane = 0; plane < planes; ++plane, packed += plane_) {
      cpu::Multiply({.rows = rows,
                     .columns = panels_ * kPanel,
                     .depth = depth_,
                     .a = from.data + plane * from.plane,
                     .a_row = from.row,
                     .a_step = 1,
                     .b = packed,
                     .b_step = kPanel,
                     .b_panel = panel,
                     .c = to.data + plane * to.plane,
                     .c_row = to.row,
                     .ahead = absl::MakeSpan(packed + panel, plane_)});
    }
  }

 private:
  const Filters& filters_;
  int kernel_;
  bool backward_;
  int64_t depth_;
  int64_t panels_;
  int64_t plane_;
  int packing_;
  Scratch& scratch_;
};

class Winograd final : public Kernel {
 public:
  Winograd(const op::Conv& op, const OpSpec& spec, PlanContext context)
      : op_(op),
        spec_(spec),
        filters_(FiltersOf(op, spec)),
        tiling_{static_cast<int>(op.window.kernel[0]), CeilDiv(spec.out.height, kTile),
                CeilDiv(spec.out.width, kTile)},
        tiles_(spec.examples * tiling_.rows * tiling_.columns),
        block_(BlockSize()),
        forward_(filters_, tiling_, /*backward=*/false, context),
        zeros_(std::max(filters_.inputs, filters_.outputs)),
        waste_(zeros_.size()),
        staging_(context.resources.staging) {
    if (spec.dx != nullptr) backward_.emplace(filters_, tiling_, /*backward=*/true, context);
    if (spec.trains) context.packings.WritesGradientOf(filters_);
    staging_.Reserve(tiling_.planes() * (InputPlane() + OutputPlane() + FilterPlane()));
  }

  void Forward(const Pass& pass) override {
    const float* filters = forward_.Get(pass);
    const float* bias = op_.bias ? pass.Weight(op_.bias) : zeros_.data();
    for (int64_t first = 0; first < tiles_; first += block_) {
      const Range tiles{first, std::min(first + block_, tiles_)};
      InputToPlanes(tiling_, tiles, Input(const_cast<float*>(spec_.x)), zeros_.data(),
                    InputPlanes());
      forward_.Multiply(filters, tiling_.planes(), tiles.size(), InputPlanes(), OutputPlanes());
      PlanesToOutput(tiling_, tiles, OutputPlanes(), bias, spec_.then_relu, Output(spec_.y),
                     waste_.data());
    }
  }

  // The input is transformed again, which costs less than keeping it four times its size.
  void Backward(const Pass& pass) override {
    const float* filters = backward_ ? backward_->Get(pass) : nullptr;
    if (backward_) std::fill_n(spec_.dx, spec_.examples * spec_.in.size(), 0.0F);
    for (int64_t first = 0; first < tiles_; first += block_) {
      const Range tiles{first, std::min(first + block_, tiles_)};
      OutputGradientToPlanes(tiling_, tiles, Output(spec_.dy), zeros_.data(), OutputPlanes());
      if (spec_.trains) AddToFilterGradient(tiles, pass.Gradient(op_.weight));
      if (!backward_) continue;
      backward_->Multiply(filters, tiling_.planes(), tiles.size(), OutputPlanes(), InputPlanes());
      PlanesToInputGradient(tiling_, tiles, InputPlanes(), Input(spec_.dx), waste_.data());
    }
    if (spec_.trains) SumBiasGradient(spec_, pass.Gradient(op_.bias));
  }

 private:
  int64_t BlockSize() const {
    const int64_t fitting =
        kBlockFloats / (tiling_.planes() * (Pitch(filters_.inputs) + Pitch(filters_.outputs)));
    const int64_t most = fitting >= 24 ? fitting : kBlockOfWideLayer;
    return CeilDiv(tiles_, CeilDiv(tiles_, most));
  }

  void AddToFilterGradient(Range tiles, float* gradient) const {
    const Planes x = InputPlanes();
    const Planes dy = OutputPlanes();
    const Planes products{dy.data + tiling_.planes() * dy.plane, x.row, FilterPlane()};
    InputToPlanes(tiling_, tiles, Input(const_cast<float*>(spec_.x)), zeros_.data(), x);
    for (int64_t first = 0; first < filters_.outputs; first += kOutputsAtOnce) {
      const int64_t outputs = std::min(kOutputsAtOnce, filters_.outputs - first);
      for (int plane = 0; plane < tiling_.planes(); ++plane) {
        const float* inputs = x.data + plane * x.plane;
        Multiply({.rows = outputs,
                  .columns = RoundUp(filters_.inputs, kPanel),
                  .depth = tiles.size(),
                  .a = dy.data + plane * dy.plane + first,
                  .a_row = 1,
                  .a_step = dy.row,
                  .b = inputs,
                  .b_step = x.row,
                  .b_panel = kPanel,
                  .c = products.data + plane * products.plane,
                  .c_row = products.row,
                  .ahead = absl::MakeSpan(inputs + x.plane, x.plane)});
      }
      for (int64_t i = 0; i < outputs; ++i) {
        PlanesToFilterGradients(
            tiling_.kernel, {products.data + i * products.row, 0, products.plane}, filters_.inputs,
            /*add=*/tiles.lo > 0, gradient + (first + i) * filters_.taps * filters_.inputs);
      }
    }
  }

  Images Input(float* data) const {
    return {data, spec_.in.height, spec_.in.width, spec_.in.channels, op_.window.padding};
  }
  Images Output(float* data) const {
    return {data, spec_.out.height, spec_.out.width, spec_.out.channels};
  }

  // These lie in the staging memory, one after the other.
  int64_t InputPlane() const { return Pitch(block_ * Pitch(filters_.inputs)); }
  int64_t OutputPlane() const { return Pitch(block_ * Pitch(filters_.outputs)); }
  int64_t FilterPlane() const {
    return Pitch(std::min(kOutputsAtOnce, filters_.outputs) * Pitch(filters_.inputs));
  }
  Planes InputPlanes() const { return {staging_.data(), Pitch(filters_.inputs), InputPlane()}; }
  Planes OutputPlanes() const {
    return {staging_.data() + tiling_.planes() * InputPlane(), Pitch(filters_.outputs),
            OutputPlane()};
  }

  op::Conv op_;
  OpSpec spec_;
  Filters filters_;
  Tiling tiling_;
  int64_t tiles_;
  int64_t block_;
  FilterPlanes forward_;
  std::optional<FilterPlanes> backward_;
  std::vector<float> zeros_;
  std::vector<float> waste_;
  Scratch& staging_;
};

}  // namespace

bool TakesWinograd(const op::Conv& op, const OpSpec& spec, const CompileOptions& options) {
  using Pair = std::array<int64_t, 2>;
  const Window& window = op.window;
  return AllowsOwnConv(op, options) && options.conv_algorithm != proto::Job::DIRECT &&
         (window.kernel == Pair{3, 3} || window.kernel == Pair{5, 5}) &&
         window.stride == Pair{1, 1} && window.dilation == Pair{1, 1} &&
         std::min(spec.out.height, spec.out.width) >= kTile &&
         spec.in.channels % kChannelGroup == 0 && spec.out.channels % kChannelGroup == 0;
}

int64_t WinogradFloats(const op::Conv& op, const OpSpec& spec) {
  return Tiling{static_cast<int>(op.window.kernel[0])}.planes() * spec.in.channels *
         spec.out.channels;
}

std::unique_ptr<Kernel> PlanWinograd(const op::Conv& op, const OpSpec& spec, PlanContext context) {
  return WithRelu(std::make_unique<Winograd>(op, spec, context), ReluLeft::kBackward, spec,
                  context);
}

}  // namespace tally::cpu
