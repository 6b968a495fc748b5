#include "data/image/picture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tally {
namespace {

// The weights of the pixels from `first` on.
struct Taps {
  int64_t first;
  std::vector<float> weights;
};

std::vector<Taps> Filter(double start, double length, int64_t inputs, int64_t outputs) {
  const double stride = length / static_cast<double>(outputs);
  const double reach = std::max(stride, 1.0);
  std::vector<Taps> filter(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const double center = start + (static_cast<double>(i) + 0.5) * stride;
    auto& [first, weights] = filter[i];
    first = std::max<int64_t>(0, std::llround(center - reach));
    for (int64_t at = first; at < std::min<int64_t>(inputs, std::llround(center + reach)); ++at) {
      const double distance = std::abs(static_cast<double>(at) + 0.5 - center) / reach;
      weights.push_back(static_cast<float>(std::max(0.0, 1 - distance)));
    }
    const float sum = std::accumulate(weights.begin(), weights.end(), 0.0F);
    for (float& weight : weights) weight /= sum;
  }
  return filter;
}

}  // namespace

template <typename Value>
void Resample(const Picture<Value>& from, Box box, Picture<float>& to) {
  const std::vector<Taps> down = Filter(box.top, box.height, from.height, to.height);
  const std::vector<Taps> across = Filter(box.left, box.width, from.width, to.width);
  std::vector<float> line(from.width * from.channels);
  for (int64_t row = 0; row < to.height; ++row) {
    std::ranges::fill(line, 0);
    for (int64_t at = down[row].first; const float weight : down[row].weights) {
      const Value* values = from.At(at++, 0);
      for (size_t i = 0; i < line.size(); ++i) line[i] += weight * values[i];
    }
    for (int64_t column = 0; column < to.width; ++column) {
      for (int64_t c = 0; c < to.channels; ++c) {
        float sum = 0;
        for (int64_t at = across[column].first; const float weight : across[column].weights) {
          sum += weight * line[at++ * from.channels + c];
        }
        to.At(row, column)[c] = sum;
      }
    }
  }
}

template void Resample(const Picture<uint8_t>&, Box, Picture<float>&);
template void Resample(const Picture<float>&, Box, Picture<float>&);

}  // namespace tally
