#pragma once

#include <cstdint>
#include <vector>

namespace tally {

// An image, as [height][width][channel].
template <typename Value>
struct Picture {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::vector<Value> values;

  void Resize(int64_t new_height, int64_t new_width, int64_t new_channels) {
    height = new_height;
    width = new_width;
    channels = new_channels;
    values.resize(height * width * channels);
  }
  Value* At(int64_t row, int64_t column) { return &values[(row * width + column) * channels]; }
  const Value* At(int64_t row, int64_t column) const {
    return &values[(row * width + column) * channels];
  }
};

// How bright a red, a green and a blue look together.
inline float Luma(const float* rgb) { return 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2]; }

// Part of a picture, in pixels.
struct Box {
  double top;
  double left;
  double height;
  double width;
};

// Stretches `box` to the size that `to` has, with the bilinear filter of Pillow: in shrinking, it
// widens so that every pixel counts. For bytes and floats.
template <typename Value>
void Resample(const Picture<Value>& from, Box box, Picture<float>& to);

}  // namespace tally
