#pragma once

#include <cstdint>

#include "common/numbers/random.h"

namespace tally {

struct Dropout {
  float rate;
  uint64_t seed;
  int64_t layer;

  constexpr Random Draws(int64_t step, int64_t slice) const {
    return {seed, Random::Purpose::kDropout, {step, slice, layer}};
  }
  // `position` is a number's place in the slice's memory.
  constexpr bool Keeps(const Random& draws, int64_t position) const {
    return draws.Uniform(position) >= rate;
  }
  // Of those that are kept.
  constexpr float scale() const { return 1 / (1 - rate); }
};

}  // namespace tally
