#include "cpu/products/panels.h"

#include <algorithm>
#include <utility>

#include "hwy/cache_control.h"

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/products/panels.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// In the high half of each word, with anything in the low one.
HWY_INLINE Words RoundFactor(V value) {
  const auto constant = [](uint32_t bits) TALLY_LAMBDA { return hn::Set(WordTag(), bits); };
  const Words bits =
      hn::BitCast(WordTag(), hn::IfThenZeroElse(hn::Abs(value) < Splat(0x1p-56F), value));
  const Words nearest = bits + constant(0x7fff) + (hn::ShiftRight<16>(bits) & constant(1));
  return hn::IfThenElse(hn::RebindMask(WordTag(), hn::IsNaN(value)), constant(0x7fc00000), nearest);
}

HWY_INLINE V Pair(V earlier, V later) {
  return hn::BitCast(D(), hn::OrAnd(hn::ShiftRight<16>(RoundFactor(earlier)), RoundFactor(later),
                                    hn::Set(WordTag(), 0xffff0000)));
}

// Copies `columns` from each row to its line of a panel, and then of the panels after that.
template <Factors kFactors>
HWY_INLINE void CopyColumns(const ScatteredRows from, int64_t first, int64_t columns, float* to,
                            int64_t panel) {
  constexpr size_t kRowsInStep = kFactors == Factors::kPairs ? 2 : 1;
  const auto copy = [=](size_t i, auto vector) TALLY_LAMBDA {
    const auto load = [=](size_t row) TALLY_LAMBDA {
      if (from.data == nullptr || row >= from.rows.size()) return hn::Zero(D());
      return vector.Load(from.data + from.rows[row].*from.offset + first);
    };
    vector.Store(kRowsInStep == 2 ? Pair(load(i), load(i + 1)) : load(i),
                 to + i / kRowsInStep * kPanel +
                     static_cast<uint64_t>(vector.at) / kPanel * (panel - kPanel));
  };
  // The inner loop is the long one.
  if (columns <= 2 * kPanel) {
    return ForEachVector(columns, [=](auto vector) TALLY_LAMBDA {
      for (size_t i = 0; i < from.rows.size(); i += kRowsInStep) copy(i, vector);
    });
  }
  for (size_t i = 0; i < from.rows.size(); i += kRowsInStep)
    ForEachVector(columns, [=](auto vector) TALLY_LAMBDA { copy(i, vector); });
}

void CopyToPanels(const ScatteredRows& from, int64_t columns, int64_t first_column,
                  const Panels& to) {
  // First what is left of a panel that has been begun, and then the others.
  for (int64_t done = 0; done < columns;) {
    const int64_t column = first_column + done;
    const int64_t within = column % kPanel;
    const int64_t count = within == 0 ? columns - done : std::min(columns - done, kPanel - within);
    float* start = to.data + column / kPanel * to.panel + within;
    if (to.factors == Factors::kPairs) {
      CopyColumns<Factors::kPairs>(from, done, count, start, to.panel);
    } else {
      CopyColumns<Factors::kFloats>(from, done, count, start, to.panel);
    }
    done += count;
  }
}

void StreamToPanels(const float* from, int64_t steps, int64_t columns, const Panels& to) {
  for (int64_t first = 0; first < columns; first += kPanel) {
    float* line = to.data + first / kPanel * to.panel;
    for (int64_t step = 0; step < steps; ++step, line += kPanel) {
      for (int64_t i = 0; i < kPanel; i += kLanes)
        hn::Stream(hn::LoadU(D(), from + step * columns + first + i), D(), line + i);
    }
  }
  hwy::FlushStream();
}

void PairAlongRows(const float* from, int64_t rows, int64_t length, float* to) {
  if (length % 2 == 0) length *= std::exchange(rows, 1);
  const int64_t steps = StepsFor(length, Factors::kPairs);
  for (int64_t row = 0; row < rows; ++row, from += length, to += steps) {
    ForEachVector(steps, [=](auto vector) TALLY_LAMBDA {
      const auto load = [=](int64_t at) TALLY_LAMBDA {
        return at + kLanes <= length ? hn::LoadU(D(), from + at)
                                     : hn::LoadN(D(), from + at, std::max<int64_t>(length - at, 0));
      };
      const V low = load(2 * vector.at);
      const V high = load(2 * vector.at + kLanes);
#if HWY_TARGET == HWY_SCALAR
      vector.Store(Pair(low, high), to);
#else
      vector.Store(Pair(hn::ConcatEven(D(), high, low), hn::ConcatOdd(D(), high, low)), to);
#endif
    });
  }
}

void PairSteps(const float* from, int64_t steps, float* to) {
  for (int64_t step = 0; step < steps; step += 2, from += 2 * kPanel, to += kPanel) {
    ForEachVector(kPanel, [=](auto vector) TALLY_LAMBDA {
      const V later = step + 1 < steps ? vector.Load(from + kPanel) : hn::Zero(D());
      vector.Store(Pair(vector.Load(from), later), to);
    });
  }
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(CopyToPanels);
HWY_EXPORT(StreamToPanels);
HWY_EXPORT(PairAlongRows);
HWY_EXPORT(PairSteps);

void CopyToPanels(const ScatteredRows& from, int64_t columns, int64_t first_column,
                  const Panels& to) {
  HWY_DYNAMIC_DISPATCH(CopyToPanels)(from, columns, first_column, to);
}

void StreamToPanels(const float* from, int64_t steps, int64_t columns, const Panels& to) {
  HWY_DYNAMIC_DISPATCH(StreamToPanels)(from, steps, columns, to);
}

void PairAlongRows(const float* from, int64_t rows, int64_t length, float* to) {
  HWY_DYNAMIC_DISPATCH(PairAlongRows)(from, rows, length, to);
}

void PairSteps(const float* from, int64_t steps, float* to) {
  HWY_DYNAMIC_DISPATCH(PairSteps)(from, steps, to);
}

}  // namespace tally::cpu
#endif
