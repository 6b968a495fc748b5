#pragma once

#include <cstdint>
#include <initializer_list>

namespace tally {

// A stream of random numbers, any of which can be computed alone. It is a function of the seed and
// of what the numbers are for, so no generator's state is ever stored, shared or replayed.
//
// These values decide every trained model: changing them breaks users' digests.
class Random {
 public:
  enum class Purpose : uint8_t {
    kInit = 1,
    kShuffle = 2,
    kDropout = 3,
    kProbe = 4,
    kAugment = 5,
    kSweep = 6,
    kProgram = 7,
    kGenerate = 8,
    kRows = 9
  };

  constexpr Random(uint64_t seed, Purpose purpose, std::initializer_list<int64_t> subject)
      : key_(Mix(Mix(seed + kGamma) ^ static_cast<uint64_t>(purpose))) {
    for (const int64_t index : subject) key_ = Bits(index);
  }

  // SplitMix64, which jumps to any position at no cost.
  constexpr uint64_t Bits(uint64_t position) const { return Mix(key_ + (position + 1) * kGamma); }

  // In [0, 1), a multiple of 2^-24.
  constexpr float Uniform(uint64_t position) const {
    return static_cast<float>(static_cast<int32_t>(Bits(position) >> 40)) * 0x1p-24F;
  }

 private:
  static constexpr uint64_t kGamma = 0x9e3779b97f4a7c15;

  static constexpr uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t key_;
};

}  // namespace tally
