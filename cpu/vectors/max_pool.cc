#include "cpu/vectors/max_pool.h"

#include <algorithm>
#include <limits>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/max_pool.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// `visit(output's offset, for_each_input)`. That in turn gives a number to each pixel under the
// window, and its offset.
template <typename Visit>
HWY_INLINE void ForEachWindow(Axis rows, Axis columns, int64_t channels, const Visit& visit) {
  int64_t output = 0;
  for (int row = 0; row < rows.outputs; ++row) {
    const Axis::Span down = rows.InputsUnder(row);
    for (int column = 0; column < columns.outputs; ++column, output += channels) {
      const Axis::Span across = columns.InputsUnder(column);
      visit(output, [=](const auto& visit_input) TALLY_LAMBDA {
        uint32_t number = 0;
        for (int64_t y = down.lo; y < down.hi; ++y) {
          for (int64_t x = across.lo; x < across.hi; ++x)
            visit_input(hn::Set(WordTag(), number++), (y * columns.inputs + x) * channels);
        }
      });
    }
  }
}

void PoolLargest(Axis rows, Axis columns, int64_t channels, const float* x, float* y,
                 float* winners) {
  ForEachWindow(rows, columns, channels, [=](int64_t output, auto for_each_input) TALLY_LAMBDA {
    ForEachVector(channels, [&](auto vector) TALLY_LAMBDA {
      V largest = Splat(-std::numeric_limits<float>::infinity());
      V winner = hn::Zero(D());
      for_each_input([&](Words number, int64_t input) TALLY_LAMBDA {
        const V value = vector.Load(x + input);
        const auto wins = hn::Or(value > largest, hn::IsNaN(value));
        largest = hn::IfThenElse(wins, value, largest);
        winner = hn::IfThenElse(wins, hn::BitCast(D(), number), winner);
      });
      vector.Store(largest, y + output);
      vector.Store(winner, winners + output);
    });
  });
}

void UnpoolLargest(Axis rows, Axis columns, int64_t channels, const float* dy, const float* winners,
                   float* dx) {
  std::fill_n(dx, channels * rows.inputs * columns.inputs, 0.0F);
  ForEachWindow(rows, columns, channels, [=](int64_t output, auto for_each_input) TALLY_LAMBDA {
    ForEachVector(channels, [&](auto vector) TALLY_LAMBDA {
      const V gradient = vector.Load(dy + output);
      const Words winner = hn::BitCast(WordTag(), vector.Load(winners + output));
      for_each_input([&](Words number, int64_t input) TALLY_LAMBDA {
        const V share = hn::IfThenElseZero(hn::RebindMask(D(), winner == number), gradient);
        vector.Store(vector.Load(dx + input) + share, dx + input);
      });
    });
  });
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(PoolLargest);
HWY_EXPORT(UnpoolLargest);

void PoolLargest(Axis rows, Axis columns, int64_t channels, const float* x, float* y,
                 float* winners) {
  HWY_DYNAMIC_DISPATCH(PoolLargest)(rows, columns, channels, x, y, winners);
}

void UnpoolLargest(Axis rows, Axis columns, int64_t channels, const float* dy, const float* winners,
                   float* dx) {
  HWY_DYNAMIC_DISPATCH(UnpoolLargest)(rows, columns, channels, dy, winners, dx);
}

}  // namespace tally::cpu
#endif
