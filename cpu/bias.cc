#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/numbers/vector_add.h"
#include "cpu/kernels.h"

namespace tally::cpu {

void SumBiasGradient(const Site& site, float* gradient) {
  if (gradient == nullptr) return;
  // Whole rows of the image first, which makes for long vectors and short chains of additions.
  const int64_t channels = site.out.channels;
  const int64_t width = site.out.width * channels;
  thread_local std::vector<float> sums;
  sums.assign(site.dy, site.dy + width);
  for (int64_t row = 1; row < site.examples * site.out.height; ++row) {
    VectorAdd(sums.data(), site.dy + row * width, width, sums.data());
  }
  std::copy_n(sums.data(), channels, gradient);
  for (int64_t at = channels; at < width; at += channels)
    VectorAdd(gradient, &sums[at], channels, gradient);
}

}  // namespace tally::cpu
