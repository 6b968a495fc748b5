#pragma once

#include <cstdint>

#include "common/numbers/layout.h"
#include "model/ops/scalars.h"

namespace tally {

// One example's share of a value, as it lies in memory: [height][width][channel].
struct Dims {
  int64_t channels = 0;
  int64_t height = 1;
  int64_t width = 1;

  int64_t pixels() const { return height * width; }
  int64_t size() const { return channels * pixels(); }
};

// Of one value, for a whole slice. The libraries index with 32 bits.
inline constexpr int64_t kMaxValueSize = (int64_t{1} << 31) - 1;

// Of one example's share of a value.
struct ValueType {
  Shape shape;  // As PyTorch would print it.
  ScalarType element = ScalarType::kFloat;
  // An image of [channels, height, width] lies with its channels last. All else is row-major.
  bool is_image = false;

  static ValueType Image(const Dims& dims) {
    return {{dims.channels, dims.height, dims.width}, ScalarType::kFloat, true};
  }

  int64_t size() const { return Elements(shape); }
  size_t rank() const { return shape.size(); }
  // What is no image is taken for rows of its last dimension, one below the other.
  Dims dims() const {
    if (is_image) return {shape[0], shape[1], shape[2]};
    return {shape.back(), size() / shape.back()};
  }
  ValueType Of(ScalarType other) const { return {shape, other, is_image}; }

  friend bool operator==(const ValueType&, const ValueType&) = default;
};

}  // namespace tally
