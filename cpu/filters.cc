#include "cpu/filters.h"

#include <algorithm>

#include "cpu/product.h"

namespace tally::cpu {

void Filters::GatherPanel(const float* weights, bool backward, int64_t panel, float* to) const {
  const int64_t depth = Depth(backward);
  const int64_t columns = std::min(kPanel, Columns(backward) - panel * kPanel);
  const int64_t column_step = backward ? taps : inputs * taps;
  const int64_t depth_step = backward ? inputs * taps : taps;
  if (columns < kPanel) std::fill_n(to, std::ssize(live) * depth * kPanel, 0.0F);
  for (int64_t step = 0; step < depth; ++step) {
    const float* from = weights + panel * kPanel * column_step + step * depth_step;
    for (int64_t i = 0; i < std::ssize(live); ++i) {
      float* line = to + (i * depth + step) * kPanel;
      const float* tap = from + live[i];
#pragma GCC unroll 8
      for (int64_t column = 0; column < columns; ++column) line[column] = tap[column * column_step];
    }
  }
}

void Filters::PutInOrder(float* gradient) const {
  if (taps == 1 && !live.empty()) return;
  thread_local std::vector<float> row;
  row.resize(live.size() * inputs);
  for (float* own = gradient; own < gradient + outputs * inputs * taps; own += inputs * taps) {
    for (size_t i = 0; i < live.size(); ++i)
      std::copy_n(own + live[i] * inputs, inputs, &row[i * inputs]);
    if (std::ssize(live) < taps) std::fill_n(own, inputs * taps, 0.0F);
    for (size_t i = 0; i < live.size(); ++i) {
      const float* from = &row[i * inputs];
      float* to = own + live[i];
#pragma GCC unroll 8
      for (int64_t input = 0; input < inputs; ++input) to[input * taps] = from[input];
    }
  }
}

}  // namespace tally::cpu
