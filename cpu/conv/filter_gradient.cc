#include "cpu/conv/filter_gradient.h"

#include <algorithm>

#include "cpu/conv/partial_sums.h"
#include "cpu/scratch.h"

namespace tally::cpu {
namespace {

// These cut the sums, and so belong to the arithmetic.
constexpr int64_t kStepsInBlock = 128;
constexpr int64_t kLeastBlocksInPart = 4;

// These change no bit.
constexpr int64_t kCachedFloats = 80 << 10;  // Of x, that all outputs go through.
constexpr int64_t kColumnsInCopy = 512;
constexpr size_t kMostCopiesToSearch = 64;
constexpr int64_t kOutputsInCall = 48;
constexpr int64_t kOutputsSideBySide = 6;

}  // namespace

FilterGradient::FilterGradient(const Window& window, const OpSpec& spec, const Filters& filters,
                               Factors factors)
    : filters_(filters),
      factors_(factors),
      by_tap_(filters.inputs % kPanel == 0),
      x_columns_(by_tap_ ? filters.inputs : filters.taps * filters.inputs),
      regions_(RegionsOf(window, spec, /*backward=*/false, {spec.in.channels, spec.out.channels})) {
  const int64_t rows_in_step = factors == Factors::kPairs ? 2 : 1;
  strips_ = CutIntoStrips(regions_, kStepsInBlock * rows_in_step);
  int64_t steps = 0;  // The most of any block.
  for (int64_t i = 0, in_block = 0; i < std::ssize(strips_); ++i) {
    const int64_t more = StepsFor(strips_[i].rows.size(), factors);
    if (i == 0 || in_block + more > kStepsInBlock) {
      blocks_.push_back({i, i});
      in_block = 0;
    }
    ++blocks_.back().hi;
    steps = std::max(steps, in_block += more);
  }
  parts_ = PartsOfGradient(filters.size(), std::ssize(blocks_) / kLeastBlocksInPart);

  dy_panel_ = Pitch(steps * kPanel);
  const int64_t most = kCachedFloats / steps / (4 * kPanel) * (4 * kPanel);
  for (size_t i = 0; i < (by_tap_ ? filters.live.size() : 1); ++i) {
    const int64_t start = by_tap_ ? filters.live[i] * filters.inputs : 0;
    for (int64_t first = 0; first < x_columns_; first += most)
      columns_.push_back({i, start + first, first, std::min(most, x_columns_ - first)});
  }
  for (int64_t output = 0; output < filters.outputs; ++output) {
    outputs_.push_back(
        {output / kPanel * dy_panel_ + output % kPanel, output * filters.taps * filters.inputs});
  }
}

void FilterGradient::Describe(Range strips, Block& block) const {
  block.copies.clear();
  block.terms.resize(by_tap_ ? filters_.live.size() : 1);
  for (std::vector<Product::Term>& terms : block.terms) terms.clear();
  block.x_steps = block.dy_steps = 0;
  for (const Strip strip : absl::MakeSpan(strips_).subspan(strips.lo, strips.size())) {
    for (int64_t first = 0; first < filters_.outputs; first += kColumnsInCopy) {
      block.copies.push_back({Copy::Of::kDy, strip, first,
                              std::min(kColumnsInCopy, filters_.outputs - first), block.dy_steps,
                              first});
    }
    by_tap_ ? AddByTap(block, strip) : AddSideBySide(block, strip);
    block.dy_steps += StepsFor(strip.rows.size(), factors_);
  }
}

// On a small image, many taps meet the same pixels.
const FilterGradient::Copy* FilterGradient::FindCopy(const Block& block, Strip strip,
                                                     int64_t offset) const {
  for (const Copy& copy : absl::MakeSpan(block.copies).subspan(0, kMostCopiesToSearch)) {
    const auto is_same = [&](Product::Row theirs, Product::Row ours) {
      return theirs.a + copy.offset == ours.a + offset;
    };
    if (copy.of == Copy::Of::kX && copy.column == 0 &&
        std::ranges::equal(copy.strip.RowsIn(regions_), strip.RowsIn(regions_), is_same)) {
      return &copy;
    }
  }
  return nullptr;
}

void FilterGradient::AddByTap(Block& block, Strip strip) const {
  const int64_t steps = StepsFor(strip.rows.size(), factors_);
  regions_[strip.region].ForEachTap([&](int number, int64_t offset) {
    const Copy* same = FindCopy(block, strip, offset);
    const int64_t step = same == nullptr ? block.x_steps : same->step;
    block.terms[filters_.PlaceOf(number)].push_back(
        {block.dy_steps * kPanel, step * kPanel, steps});
    if (same != nullptr) return;
    for (int64_t first = 0; first < x_columns_; first += kColumnsInCopy) {
      block.copies.push_back({Copy::Of::kX, strip, offset + first,
                              std::min(kColumnsInCopy, x_columns_ - first), step, first});
    }
    block.x_steps += steps;
  });
}

void FilterGradient::AddSideBySide(Block& block, Strip strip) const {
  int64_t column = 0;
  const auto add = [&](Copy::Of of, int64_t offset, int64_t columns) {
    Copy& last = block.copies.back();
    if (of == Copy::Of::kX && last.of == of && last.offset + last.columns == offset) {
      last.columns += columns;
    } else if (columns > 0) {
      block.copies.push_back({of, strip, offset, columns, block.x_steps, column});
    }
    column += columns;
  };
  regions_[strip.region].ForEachTap([&](int number, int64_t offset) {
    add(Copy::Of::kZeros, 0, number * filters_.inputs - column);
    add(Copy::Of::kX, offset, filters_.inputs);
  });
  add(Copy::Of::kZeros, 0, RoundUp(x_columns_, kPanel) - column);
  block.x_steps += StepsFor(strip.rows.size(), factors_);
  block.terms[0] = {{0, 0, block.x_steps}};
}

void FilterGradient::Run(const Pass& pass, Operands operands, Mode mode) const {
  const Range range = pass.layout.RangeOf(filters_.tensor);
  float* own = pass.gradients + range.lo;
  if (parts_ == 1) {
    const bool folds = mode == Mode::kFold && !pass.onto.empty();
    return RunPart(operands, {0, std::ssize(blocks_)}, own,
                   folds ? Target{nullptr, pass.onto.back() + range.lo, pass.onto, range.lo}
                         : Target{mode == Mode::kAdd ? own : nullptr, own});
  }
  const auto write = [&](int64_t part, float* sums) {
    RunPart(operands, PartOf(std::ssize(blocks_), parts_, part), sums,
            {mode == Mode::kAdd && part == 0 ? own : nullptr, sums});
  };
  SumParts(parts_, range.size(), write, own);
  if (mode == Mode::kFold) pass.Fold(range);
}

// The first block goes on from `whole.resumed`, and the last one ends as `whole` says. The sums in
// between are kept in `sums`.
void FilterGradient::RunPart(Operands operands, Range blocks, float* sums, Target whole) const {
  ParallelFor(filters_.groups, [&](int64_t group) {
    Block block;
    for (int64_t i = blocks.lo; i < blocks.hi; ++i) {
      Describe(blocks_[i], block);
      Target target = i + 1 == blocks.hi ? whole : Target{.sum = sums};
      target.resumed = i == blocks.lo ? whole.resumed : sums;
      RunBlock(operands, block, group, target);
    }
  });
}

void FilterGradient::RunBlock(Operands operands, const Block& block, int64_t group,
                              const Target& target) const {
  const int64_t x_panel = Pitch(block.x_steps * kPanel);
  const int64_t x_floats = CeilDiv(x_columns_, kPanel) * x_panel;
  const Scratch x(x_floats);
  const Scratch dy(CeilDiv(filters_.outputs, kPanel) * dy_panel_);
  // Copies of a few columns share their lines, and so their thread.
  ParallelForRanges(std::ssize(block.copies), by_tap_ ? 1 : std::ssize(block.copies),
                    [&](Range copies) {
                      for (int64_t i = copies.lo; i < copies.hi; ++i) {
                        Stage(operands, block.copies[i], group, {x.data(), x_panel, factors_},
                              {dy.data(), dy_panel_, factors_});
                      }
                    });

  const int64_t row = filters_.taps * filters_.inputs;
  const int64_t start = group * filters_.outputs * row;
  const auto multiply = [&](Range outputs, const Columns& columns, absl::Span<const float> ahead) {
    const int64_t at = start + columns.of_gradient;
    Multiply({.rows = outputs.size(),
              .columns = columns.count,
              .terms = block.terms[columns.terms],
              .factors = factors_,
              .a = dy.data(),
              .a_step = kPanel,
              .b = x.data() + columns.of_x / kPanel * x_panel,
              .b_panel = x_panel,
              .c = target.sum + at,
              .scattered = &outputs_[outputs.lo],
              .resumed = target.resumed == nullptr ? nullptr : target.resumed + at,
              .addends = target.addends,
              .addends_at = target.at + at,
              .ahead = ahead,
              .fetches_c = filters_.size() > kCachedFloats && x_floats > kCachedFloats});
  };
  const int64_t calls = CeilDiv(filters_.outputs, kOutputsInCall);
  const auto outputs_of = [&](int64_t call) {
    return Range{call * kOutputsInCall, (call + 1) * kOutputsInCall}.Within({0, filters_.outputs});
  };
  if (x_floats > kCachedFloats || filters_.size() <= kCachedFloats) {
    return ParallelFor(std::ssize(columns_) * calls, [&](int64_t call) {
      const Range next = outputs_of((call + 1) % calls);
      multiply(outputs_of(call % calls), columns_[call / calls],
               absl::MakeSpan(dy.data() + next.lo / kPanel * dy_panel_,
                              CeilDiv(next.size(), kPanel) * dy_panel_));
    });
  }
  // Writing the gradient costs the most. It goes from end to end, and is fetched just ahead.
  const bool is_dense = std::ssize(filters_.live) == filters_.taps;
  const absl::Span<const float> all(target.sum + start, is_dense ? filters_.outputs * row : 0);
  ParallelFor(calls, [&](int64_t call) {
    const Range outputs = outputs_of(call);
    for (int64_t first = outputs.lo; first < outputs.hi; first += kOutputsSideBySide) {
      const int64_t end = std::min(first + kOutputsSideBySide, outputs.hi);
      for (const Columns& columns : columns_) {
        const int64_t from = end * row + kOutputsSideBySide * columns.of_gradient;
        multiply(
            {first, end}, columns,
            all.subspan(std::min<size_t>(from, all.size()), kOutputsSideBySide * columns.count));
      }
    }
  });
}

void FilterGradient::Stage(Operands operands, const Copy& copy, int64_t group, Panels x,
                           Panels dy) const {
  const bool is_dy = copy.of == Copy::Of::kDy;
  const float* from =
      is_dy ? operands.dy + group * filters_.outputs : operands.x + group * filters_.inputs;
  Panels to = is_dy ? dy : x;
  to.data += copy.step * kPanel;
  CopyToPanels({copy.of == Copy::Of::kZeros ? nullptr : from + copy.offset,
                copy.strip.RowsIn(regions_), is_dy ? &Product::Row::c : &Product::Row::a},
               copy.columns, copy.column, to);
}

}  // namespace tally::cpu
