#pragma once

#include <array>
#include <cstdint>

#include "common/base/host_device.h"

namespace tally {

// Some of an array's numbers, in some order, as a strided tensor of PyTorch has them.
struct Strided {
  static constexpr int kMaxRank = 9;

  // Adds the next dimension inwards. One that continues the last is merged with it.
  constexpr void Append(int64_t size, int64_t stride) {
    if (size == 1) return;
    if (sizes[rank - 1] != 1 && strides[rank - 1] != size * stride) sizes[rank++] = 1;
    sizes[rank - 1] *= size;
    strides[rank - 1] = stride;
  }

  constexpr int64_t count() const {
    int64_t product = 1;
    for (int i = 0; i < rank; ++i) product *= sizes[i];
    return product;
  }
  constexpr bool is_contiguous() const { return rank == 1 && strides[0] == 1; }

  // Where its number `i` is in the array.
  TALLY_HOST_DEVICE int64_t At(int64_t i) const {
    int64_t at = offset;
    for (int axis = rank - 1; axis > 0; i /= sizes[axis--]) at += i % sizes[axis] * strides[axis];
    return at + i * strides[0];
  }

  int64_t offset = 0;
  int rank = 1;
  std::array<int64_t, kMaxRank> sizes = {1};
  std::array<int64_t, kMaxRank> strides = {1};
};

// An array of [outer][length][inner], as the lines that run along its middle dimension.
struct Lines {
  int64_t outer;
  int64_t length;
  int64_t inner;

  constexpr int64_t count() const { return outer * inner; }
  constexpr int64_t At(int64_t line, int64_t i) const {
    return (line / inner * length + i) * inner + line % inner;
  }
};

}  // namespace tally
