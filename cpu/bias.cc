#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/numbers/vector_add.h"
#include "cpu/kernels.h"

namespace tally::cpu {

void SumBiasGradient(const OpSpec& spec, float* gradient) {
  if (gradient == nullptr) return;
  // Whole rows of the image first, which makes for long vectors and short chains of additions.
  const int64_t channels = spec.out.channels;
  const int64_t width = spec.out.width * channels;
  thread_local std::vector<float> sums;
  sums.assign(spec.dy, spec.dy + width);
  for (int64_t row = 1; row < spec.examples * spec.out.height; ++row) {
    VectorAdd(sums.data(), spec.dy + row * width, width, sums.data());
  }
  std::copy_n(sums.data(), channels, gradient);
  for (int64_t at = channels; at < width; at += channels)
    VectorAdd(gradient, &sums[at], channels, gradient);
}

}  // namespace tally::cpu
