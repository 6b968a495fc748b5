#include "cpu/conv/direction.h"

#include <algorithm>

#include "cpu/products/panels.h"
#include "cpu/scratch.h"

namespace tally::cpu {
namespace {

// These change no bit. A block of the filters and a strip of the image stay in the second cache.
constexpr int64_t kFloatsInBlock = 64 << 10;
constexpr int64_t kFloatsInStrip = 24 << 10;
constexpr int64_t kUncachedFloats = 1 << 20;
constexpr int64_t kColumnsAtOnce = 4 * kPanel;
constexpr int64_t kLeastCalls = 8;  // For threads to share.

}  // namespace

Direction::Direction(const Window& window, const OpSpec& spec, const Filters& filters,
                     Factors factors, bool backward, PlanContext context)
    : filters_(filters),
      factors_(factors),
      backward_(backward),
      pixels_(spec.examples * (backward ? spec.out : spec.in).pixels()),
      steps_(StepsFor(filters.Depth(backward), factors)),
      columns_(filters.Columns(backward)),
      panels_(CeilDiv(columns_, kPanel)),
      panel_(std::ssize(filters.live) * steps_ * kPanel),
      regions_(
          RegionsOf(window, spec, backward, {filters.groups * steps_, filters.groups * columns_})) {
  const int64_t depth = std::max<int64_t>(panel_ / kPanel, 1);
  strips_ = CutIntoStrips(regions_, std::clamp<int64_t>(kFloatsInStrip / depth, 48, 384));
  const int64_t fitting =
      std::min(kFloatsInBlock / depth, columns_ / CeilDiv(kLeastCalls, std::ssize(strips_)));
  block_ = std::max(kColumnsAtOnce, fitting / kColumnsAtOnce * kColumnsAtOnce);
  if (!CanReadInPlace()) {
    packing_ = context.packings.Request(filters.tensor, backward ? "direct back" : "direct",
                                        filters.groups * panels_ * panel_);
  }
}

void Direction::Run(const Pass& pass, const float* from, const Product& ending, float* to,
                    Finish finish) const {
  const Scratch pairs(factors_ == Factors::kPairs ? pixels_ * filters_.groups * steps_ : 0);
  if (factors_ == Factors::kPairs) {
    MakePairs(from, pairs.data());
    from = pairs.data();
  }
  const float* filters = packing_ ? Packed(pass) : pass.Weight(filters_.tensor);
  const int64_t strips = std::ssize(strips_);
  ParallelFor(CeilDiv(columns_, block_) * strips, [&](int64_t call) {
    const Strip& strip = strips_[call % strips];
    const int64_t first = call / strips * block_;
    const Terms terms = TermsOf(regions_[strip.region]);
    if (terms.empty() && !ending.addends.empty()) return;
    Product product = ending;
    product.rows = strip.rows.size();
    product.scattered = strip.RowsIn(regions_).data();
    product.columns = std::min(block_, columns_ - first);
    product.terms = terms;
    product.factors = factors_;
    product.b_step = packing_ ? kPanel : columns_;
    product.b_panel = packing_ ? panel_ : kPanel;
    product.fetches_c = true;
    product.ahead = Ahead(call, from, filters);
    for (int64_t group = 0; group < filters_.groups; ++group, product.ahead = {}) {
      const int64_t column = group * columns_ + first;
      product.a = from + group * steps_;
      product.b = filters + (group * panels_ + first / kPanel) * product.b_panel;
      product.c = to + column;
      product.addends_at = column;
      if (ending.bias != nullptr) product.bias = ending.bias + column;
      Multiply(product);
    }
    finish(strip.rows, {first, first + product.columns});
  });
}

// Going backward, the weights of a single tap already lie as a product's operand does.
bool Direction::IsPlainMatrix() const {
  return backward_ && factors_ == Factors::kFloats && filters_.taps == 1 &&
         !filters_.live.empty() && filters_.groups == 1 && columns_ % kPanel == 0;
}
// For a small layer and a few rows, that is nearly as fast as packed weights.
bool Direction::CanReadInPlace() const {
  return IsPlainMatrix() && pixels_ <= 32 && filters_.size() <= 4 * kFloatsInBlock;
}

// Taps that lie side by side on both sides make one term.
Terms Direction::TermsOf(const Region& region) const {
  Terms terms;
  region.ForEachTap([&](int number, int64_t offset) {
    const int64_t b = filters_.PlaceOf(number) * steps_ * kPanel;
    Product::Term* last = terms.empty() ? nullptr : &terms.back();
    if (last != nullptr && last->a + last->depth == offset && last->b + last->depth * kPanel == b) {
      last->depth += steps_;
    } else {
      terms.push_back({offset, b, steps_});
    }
  });
  return terms;
}

void Direction::MakePairs(const float* from, float* to) const {
  const int64_t depth = filters_.Depth(backward_);
  ParallelForRanges(pixels_ * filters_.groups, kFloatsInStrip / depth, [&](Range rows) {
    PairAlongRows(from + rows.lo * depth, rows.size(), depth, to + rows.lo * steps_);
  });
}

const float* Direction::Packed(const Pass& pass) const {
  const int64_t depth = filters_.Depth(backward_);
  if (IsPlainMatrix() && filters_.size() >= kUncachedFloats) {
    return pass.weights.Packed(*packing_, CeilDiv(depth, kPanel), [&](int64_t piece, float* all) {
      const int64_t first = piece * kPanel;
      StreamToPanels(pass.Weight(filters_.tensor) + first * columns_,
                     std::min(kPanel, depth - first), columns_,
                     {all + first * kPanel, panel_, factors_});
    });
  }
  const auto pack = [&](int64_t panel, float* all) {
    const float* weights =
        pass.Weight(filters_.tensor) + panel / panels_ * (filters_.size() / filters_.groups);
    float* to = all + panel * panel_;
    if (factors_ == Factors::kFloats)
      return filters_.GatherPanel(weights, backward_, panel % panels_, to);
    const Scratch floats(std::ssize(filters_.live) * depth * kPanel);
    filters_.GatherPanel(weights, backward_, panel % panels_, floats.data());
    for (int64_t tap = 0; tap < std::ssize(filters_.live); ++tap)
      PairSteps(floats.data() + tap * depth * kPanel, depth, to + tap * steps_ * kPanel);
  };
  return pass.weights.Packed(*packing_, filters_.groups * panels_, pack);
}

// Whichever is larger of what the calls go through: this call's share of the next block of
// filters, or the next strip.
absl::Span<const float> Direction::Ahead(int64_t call, const float* from,
                                         const float* filters) const {
  const int64_t strips = std::ssize(strips_);
  if (pixels_ > 4 * block_) {
    const absl::Span<const Product::Row> next = strips_[(call + 1) % strips].RowsIn(regions_);
    return absl::MakeSpan(from + next.front().a,
                          std::max<int64_t>(next.back().a - next.front().a, 0));
  }
  if (!packing_) return {};
  const int64_t block = block_ / kPanel * panel_;
  const Range share = PartOf(block, strips, call % strips);
  return absl::MakeSpan(filters, panels_ * panel_)
      .subspan(std::min((call / strips + 1) * block + share.lo, panels_ * panel_), share.size());
}

}  // namespace tally::cpu
