#include "cpu/products/filters.h"

#include <algorithm>
#include <cstring>

#include "cpu/products/product.h"
#include "cpu/vectors/transpose.h"

namespace tally::cpu {

namespace {

struct Stride {
  int64_t count;
  int64_t from;
  int64_t to;
};

// A grid that comes soon lies `next` further on. Its rows are too short and too far apart for the
// processor to foresee them.
void CopyGrid(const float* from, Stride outer, Stride inner, int64_t next, float* to) {
  for (int64_t i = 0; i < outer.count; ++i, from += outer.from, to += outer.to) {
    __builtin_prefetch(from + next);
    if (inner.from == 1 && inner.to == 1 && inner.count == kPanel) {
      std::memcpy(to, from, kPanel * sizeof(float));
      continue;
    }
#pragma GCC unroll 8
    for (int64_t j = 0; j < inner.count; ++j) to[j * inner.to] = from[j * inner.from];
  }
}

// Reads [step][column][tap] or [column][step][tap], and writes [tap][step][column].
void GatherAllTaps(const float* from, Stride steps, int64_t columns, int64_t from_column, int taps,
                   int64_t to_tap, float* to) {
  for (int64_t step = 0; step < steps.count; ++step, from += steps.from, to += steps.to) {
    // Going backward, each step is a short run far from the last.
    for (int64_t at = 0; from_column == taps && at < columns * taps; at += kPanel)
      __builtin_prefetch(from + 4 * steps.from + at);
    Transpose(columns, taps, from, from_column, to, to_tap);
  }
}

}  // namespace

void Filters::GatherPanel(const float* weights, bool backward, int64_t panel, float* to) const {
  const int64_t depth = Depth(backward);
  const int64_t columns = std::min(kPanel, Columns(backward) - panel * kPanel);
  const int64_t column_step = backward ? taps : inputs * taps;
  const int64_t depth_step = backward ? inputs * taps : taps;
  if (columns < kPanel) std::fill_n(to, std::ssize(live) * depth * kPanel, 0.0F);
  if (taps == 1 && !backward && !live.empty())
    return Transpose(columns, depth, weights + panel * kPanel * inputs, inputs, to, kPanel);
  // In small squares, so that what is read and what is written both stay in the first cache.
  for (int64_t first = 0; first < depth; first += kPanel) {
    const int64_t steps = std::min(kPanel, depth - first);
    const float* corner = weights + panel * kPanel * column_step + first * depth_step;
    const int64_t next = first + 3 * kPanel <= depth ? 2 * kPanel * depth_step : 0;
    if (taps > 1 && std::ssize(live) == taps) {
      GatherAllTaps(corner, {steps, depth_step, kPanel}, columns, column_step, taps, depth * kPanel,
                    to + first * kPanel);
      continue;
    }
    for (int64_t i = 0; i < std::ssize(live); ++i) {
      float* square = to + (i * depth + first) * kPanel;
      if (backward) {
        CopyGrid(corner + live[i], {steps, depth_step, kPanel}, {columns, column_step, 1}, next,
                 square);
      } else {
        CopyGrid(corner + live[i], {columns, column_step, 1}, {steps, depth_step, kPanel}, next,
                 square);
      }
    }
  }
}

void Filters::PutInOrder(float* gradient) const {
  if (taps == 1 && !live.empty()) return;
  thread_local std::vector<float> row;
  row.resize(live.size() * inputs);
  for (float* own = gradient; own < gradient + size(); own += inputs * taps) {
    for (size_t i = 0; i < live.size(); ++i)
      std::copy_n(own + live[i] * inputs, inputs, &row[i * inputs]);
    if (std::ssize(live) == taps) {
      Transpose(taps, inputs, row.data(), inputs, own, taps);
      continue;
    }
    std::fill_n(own, inputs * taps, 0.0F);
    for (size_t i = 0; i < live.size(); ++i) {
      const float* from = &row[i * inputs];
      float* to = own + live[i];
#pragma GCC unroll 8
      for (int64_t input = 0; input < inputs; ++input) to[input * taps] = from[input];
    }
  }
}

}  // namespace tally::cpu
