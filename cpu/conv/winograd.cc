#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "cpu/conv/methods.h"
#include "cpu/conv/partial_sums.h"
#include "cpu/products/narrow_products.h"
#include "cpu/products/product.h"
#include "cpu/products/winograd_transforms.h"
#include "cpu/scratch.h"

namespace tally::cpu {
namespace {

// Tiles are taken in blocks whose planes stay in the second cache. But wide layers need many tiles
// for each pass over their filters. Blocks cut the filters' gradient, and so belong to the
// arithmetic.
constexpr int64_t kBlockFloats = 128 << 10;
constexpr int64_t kLeastBlock = 48;
constexpr int64_t kBlockOfWideLayer = 128;
// The filters' gradient is made for this many outputs at a time.
constexpr int64_t kOutputsAtOnce = 64;
// Threads share a block's transforms out by so many tiles, or channels.
constexpr int64_t kTilesInCall = 8;
constexpr int64_t kChannelsInCall = 64;

Filters FiltersOf(const Convolution& op, const OpSpec& spec) {
  const auto taps = static_cast<int>(op.window.kernel[0] * op.window.kernel[1]);
  Filters filters{op.weight, spec.out.channels, spec.in.channels, taps, std::vector<int>(taps)};
  std::iota(filters.live.begin(), filters.live.end(), 0);
  return filters;
}

bool IsNarrow(const Filters& filters, int64_t rows) {
  return std::max(filters.inputs, filters.outputs) <= kPanel && rows >= kLeastNarrowRows;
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
                                          tiling.planes() * plane_ + depth_ * kPanel)) {}

  const float* Get(const Pass& pass) const {
    return pass.weights.Packed(packing_, panels_, [&](int64_t panel, float* packed) {
      const Scratch taps(filters_.taps * depth_ * kPanel);
      filters_.GatherPanel(pass.Weight(filters_.tensor), backward_, panel, taps.data());
      FiltersToPlanes(kernel_, taps.data(), depth_ * kPanel,
                      {packed + panel * depth_ * kPanel, 0, plane_});
    });
  }

  // to = from · filters, in each of `planes`.
  void Multiply(const float* packed, int planes, int64_t rows, const Planes& from,
                const Planes& to) const {
    if (IsNarrow(filters_, rows)) {
      return MultiplyNarrow(planes, rows, depth_, /*transposed=*/false, from,
                            {const_cast<float*>(packed), kPanel, plane_}, to);
    }
    const int64_t panel = depth_ * kPanel;
    const Product::Term term{0, 0, depth_};
    ParallelFor(planes, [&](int64_t plane) {
      const float* filters = packed + plane * plane_;
      cpu::Multiply({.rows = rows,
                     .columns = panels_ * kPanel,
                     .terms = {&term, 1},
                     .a = from.data + plane * from.plane,
                     .a_row = from.row,
                     .b = filters,
                     .b_panel = panel,
                     .c = to.data + plane * to.plane,
                     .c_row = to.row,
                     .ahead = absl::MakeSpan(filters + panel, plane_)});
    });
  }

 private:
  const Filters& filters_;
  int kernel_;
  bool backward_;
  int64_t depth_;
  int64_t panels_;
  int64_t plane_;
  int packing_;
};

class Winograd final : public Kernel {
 public:
  Winograd(const Convolution& op, const OpSpec& spec, PlanContext context)
      : op_(op),
        spec_(spec),
        filters_(FiltersOf(op, spec)),
        tiling_{static_cast<int>(op.window.kernel[0]), CeilDiv(spec.out.height, kTile),
                CeilDiv(spec.out.width, kTile)},
        forward_(filters_, tiling_, /*backward=*/false, context),
        block_(MostTilesInBlock()),
        parts_(PartsOfGradient(filters_.size(),
                               std::min(spec.examples, CeilDiv(TilesOf(spec.examples), block_)))),
        zeros_(std::max(filters_.inputs, filters_.outputs)) {
    if (spec.dx != nullptr) backward_.emplace(filters_, tiling_, /*backward=*/true, context);
    if (spec.trains) context.packings.WritesGradientOf(filters_);
  }

  void Forward(const Pass& pass) override {
    const float* filters = forward_.Get(pass);
    const float* bias = op_.bias ? pass.Weight(op_.bias) : zeros_.data();
    ParallelForRanges(TilesOf(spec_.examples), block_, [&](Range tiles) {
      const Block block(*this, tiles);
      TransformInput(block);
      forward_.Multiply(filters, tiling_.planes(), tiles.size(), block.x, block.y);
      block.ForEachFewTiles([&](Range some) {
        const Scratch waste(filters_.outputs);
        PlanesToOutput(tiling_, some, block.y, bias, spec_.then_relu, Output(spec_.y),
                       waste.data());
      });
    });
  }

  // Tiles overlap in dx, so a part has whole examples.
  void Backward(const Pass& pass) override {
    const float* filters = backward_ ? backward_->Get(pass) : nullptr;
    const auto run_part = [&](int64_t part, float* gradient) {
      const Range examples = PartOf(spec_.examples, parts_, part);
      const int64_t tiles = TilesOf(examples.size());
      const int64_t blocks = CeilDiv(tiles, block_);
      if (backward_ && !spec_.adds_to_dx) {
        ForEachPiece(examples.size() * spec_.in.size(), [&](int64_t at, int64_t size) {
          std::fill_n(spec_.dx + examples.lo * spec_.in.size() + at, size, 0.0F);
        });
      }
      for (int64_t i = 0; i < blocks; ++i) {
        const auto [lo, hi] = PartOf(tiles, blocks, i);
        BackwardBlock({TilesOf(examples.lo) + lo, TilesOf(examples.lo) + hi}, filters, i > 0,
                      gradient);
      }
    };
    if (!spec_.trains) return ParallelFor(parts_, [&](int64_t part) { run_part(part, nullptr); });
    SumParts(parts_, filters_.size(), run_part, pass.Gradient(op_.weight));
  }

 private:
  // The planes of some tiles, on both sides of the filters.
  struct Block {
    Block(const Winograd& layer, Range tiles)
        : tiles(tiles),
          x(PlanesFor(layer.filters_.inputs)),
          y(PlanesFor(layer.filters_.outputs)),
          floats(layer.tiling_.planes() * (x.plane + y.plane)) {
      x.data = floats.data();
      y.data = x.data + layer.tiling_.planes() * x.plane;
    }

    Planes PlanesFor(int64_t channels) const {
      return {nullptr, Pitch(channels), Pitch(tiles.size() * Pitch(channels)), tiles.lo};
    }
    void ForEachFewTiles(absl::FunctionRef<void(Range)> visit) const {
      ParallelForRanges(tiles.size(), kTilesInCall,
                        [&](Range some) { visit({tiles.lo + some.lo, tiles.lo + some.hi}); });
    }

    Range tiles;
    Planes x;
    Planes y;
    Scratch floats;
  };

  int64_t TilesOf(int64_t examples) const { return examples * tiling_.rows * tiling_.columns; }

  int64_t MostTilesInBlock() const {
    const int64_t fitting =
        kBlockFloats / (tiling_.planes() * (Pitch(filters_.inputs) + Pitch(filters_.outputs)));
    return 3 * fitting >= kLeastBlock ? std::max(fitting, kLeastBlock) : kBlockOfWideLayer;
  }

  void TransformInput(const Block& block) const {
    block.ForEachFewTiles([&](Range some) {
      InputToPlanes(tiling_, some, Input(const_cast<float*>(spec_.x)), zeros_.data(), block.x);
    });
  }

  // The input is transformed again, which costs less than keeping it four times its size.
  void BackwardBlock(Range tiles, const float* filters, bool adds, float* gradient) const {
    const Block block(*this, tiles);
    block.ForEachFewTiles([&](Range some) {
      OutputGradientToPlanes(tiling_, some, Output(spec_.dy), zeros_.data(), block.y);
    });
    if (gradient != nullptr) {
      TransformInput(block);
      ParallelForRanges(filters_.outputs, kOutputsAtOnce,
                        [&](Range outputs) { MakeFilterGradient(block, outputs, adds, gradient); });
    }
    if (!backward_) return;
    backward_->Multiply(filters, tiling_.planes(), tiles.size(), block.y, block.x);
    ParallelFor(CeilDiv(filters_.inputs, kChannelsInCall), [&](int64_t call) {
      Images dx = Input(spec_.dx);
      dx.chosen = dx.chosen.Within({call * kChannelsInCall, (call + 1) * kChannelsInCall});
      const Scratch waste(filters_.inputs);
      PlanesToInputGradient(tiling_, tiles, block.x, dx, waste.data());
    });
  }

  void MakeFilterGradient(const Block& block, Range outputs, bool adds, float* gradient) const {
    const int64_t plane = Pitch(outputs.size() * block.x.row);
    const Scratch floats(tiling_.planes() * plane);
    const Planes products{floats.data(), block.x.row, plane};
    MultiplyTiles(block, outputs, products);
    for (int64_t i = 0; i < outputs.size(); ++i) {
      PlanesToFilterGradients(tiling_.kernel, {products.data + i * products.row, 0, plane},
                              filters_.inputs, adds,
                              gradient + (outputs.lo + i) * filters_.taps * filters_.inputs);
    }
  }

  void MultiplyTiles(const Block& block, Range outputs, const Planes& products) const {
    if (IsNarrow(filters_, outputs.size())) {
      return MultiplyNarrow(tiling_.planes(), outputs.size(), block.tiles.size(),
                            /*transposed=*/true, block.y, block.x, products);
    }
    const Product::Term term{0, 0, block.tiles.size()};
    for (int plane = 0; plane < tiling_.planes(); ++plane) {
      const float* inputs = block.x.data + plane * block.x.plane;
      Multiply({.rows = outputs.size(),
                .columns = RoundUp(filters_.inputs, kPanel),
                .terms = {&term, 1},
                .a = block.y.data + plane * block.y.plane + outputs.lo,
                .a_row = 1,
                .a_step = block.y.row,
                .b = inputs,
                .b_step = block.x.row,
                .b_panel = kPanel,
                .c = products.data + plane * products.plane,
                .c_row = products.row,
                .ahead = absl::MakeSpan(inputs + block.x.plane, block.x.plane)});
    }
  }

  Images Input(float* data) const {
    const Dims dims = spec_.in;
    return {data, dims.height, dims.width, dims.channels, op_.window.padding, {0, dims.channels}};
  }
  Images Output(float* data) const {
    const Dims dims = spec_.out;
    return {data, dims.height, dims.width, dims.channels, {}, {0, dims.channels}};
  }

  Convolution op_;
  OpSpec spec_;
  Filters filters_;
  Tiling tiling_;
  FilterPlanes forward_;
  std::optional<FilterPlanes> backward_;
  int64_t block_;
  int64_t parts_;
  std::vector<float> zeros_;
};

}  // namespace

bool TakesWinograd(const Convolution& op, const OpSpec& spec, const CompileOptions& options) {
  using Pair = std::array<int64_t, 2>;
  const Window& window = op.window;
  return op.groups == 1 && options.conv_algorithm != proto::Job::DIRECT &&
         (window.kernel == Pair{3, 3} || window.kernel == Pair{5, 5}) &&
         window.stride == Pair{1, 1} && window.dilation == Pair{1, 1} &&
         std::min(spec.out.height, spec.out.width) >= kTile &&
         spec.in.channels % kChannelGroup == 0 && spec.out.channels % kChannelGroup == 0;
}

int64_t WinogradFloats(const Convolution& op, const OpSpec& spec) {
  return Tiling{static_cast<int>(op.window.kernel[0])}.planes() * spec.in.channels *
         spec.out.channels;
}

std::unique_ptr<Kernel> PlanWinograd(const Convolution& op, const OpSpec& spec,
                                     PlanContext context) {
  return std::make_unique<Winograd>(op, spec, context);
}

}  // namespace tally::cpu
