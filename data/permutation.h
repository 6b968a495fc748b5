#pragma once

#include <cstdint>

#include "common/numbers/random.h"

namespace tally {

// One epoch's order of [0, size). Any position can be looked up alone, in constant memory, so
// workers agree on the order without storing or sharing it.
class Permutation {
 public:
  Permutation(int64_t size, uint64_t seed, int64_t epoch);

  int64_t operator()(int64_t position) const;

 private:
  uint64_t size_;
  int half_bits_;
  Random random_;
};

}  // namespace tally
