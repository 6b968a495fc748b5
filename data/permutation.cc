#include "data/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tally {
namespace {

constexpr uint64_t kRounds = 8;
// A Feistel network on very few bits is far from uniform.
constexpr int kFewestHalfBits = 4;

}  // namespace

Permutation::Permutation(int64_t size, uint64_t seed, int64_t epoch)
    : size_(size),
      half_bits_(std::max<int>(kFewestHalfBits, (std::bit_width(size_ - 1) + 1) / 2)),
      random_(seed, Random::Purpose::kShuffle, {epoch}) {}

// A Feistel network permutes a power of four. Following its cycle until it comes back below `size`
// permutes [0, size).
int64_t Permutation::operator()(int64_t position) const {
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  auto value = static_cast<uint64_t>(position);
  do {
    uint64_t left = value >> half_bits_;
    uint64_t right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (random_.Bits(right * kRounds + round) & mask));
    }
    value = left << half_bits_ | right;
  } while (value >= size_);
  return static_cast<int64_t>(value);
}

}  // namespace tally
