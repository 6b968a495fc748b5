#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "absl/time/time.h"

namespace tally::simulator {

// The one source of chance in a simulation. It avoids the standard distributions, whose results
// differ between libraries, so a seed replays anywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  // From 0 to bound - 1.
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool OneIn(int64_t times) { return Below(times) == 0; }
  absl::Duration UpTo(absl::Duration most) {
    return absl::Nanoseconds(1 + Below(absl::ToInt64Nanoseconds(most)));
  }
  template <typename T>
  T Among(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace tally::simulator
