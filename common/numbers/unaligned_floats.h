#pragma once

#include <cstddef>
#include <cstdint>
#include <new>

#include "common/numbers/floats.h"

namespace tally {

// Zeroed floats that are only to be copied, and then dropped. glibc cannot fit an aligned block
// into the hole that the last one left (its bug 14581), so a stream of arrays from AllocateFloats
// would grow the heap.
inline Floats AllocateUnalignedFloats(int64_t size) {
  // The simulator meters this form of `new`.
  static constexpr std::align_val_t kAlignment{alignof(std::max_align_t)};
  return {new (kAlignment) float[size](),
          [](float* floats) { ::operator delete[](floats, kAlignment); }};
}

}  // namespace tally
