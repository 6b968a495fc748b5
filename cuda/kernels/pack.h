#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "common/base/host_device.h"
#include "common/numbers/bfloat16.h"

// How numbers lie in a GPU's memory. Whatever their type there, kernels compute in floats.
//
// A slice's value lies as [example][height][width][channel]. It has fewer than 2^31 numbers, so
// positions are ints, which GPUs divide much faster.
namespace tally::cuda {

enum class Type : uint8_t { kFloat, kBfloat16 };

constexpr int BytesOf(Type type) { return type == Type::kFloat ? 4 : 2; }

// Neighbouring numbers that one thread reads or writes at once. `Stored` is float, or uint16_t for
// bfloat16. Positions count packs.
template <typename Stored, int kCount>
struct alignas(kCount == 1 ? 4 : 16) Pack : std::array<float, kCount> {
  TALLY_HOST_DEVICE static Pack Load(const void* array, int64_t position) {
    const Raw raw = static_cast<const Raw*>(array)[position];
    Pack pack;
    for (int k = 0; k < kCount; ++k) {
      if constexpr (sizeof(Stored) == sizeof(float)) {
        pack[k] = raw.numbers[k];
      } else {
        const uint32_t bits = uint32_t{raw.numbers[k]} << 16;
        memcpy(&pack[k], &bits, sizeof bits);
      }
    }
    return pack;
  }

  TALLY_HOST_DEVICE void Store(void* array, int64_t position) const {
    Raw raw;
    for (int k = 0; k < kCount; ++k) {
      if constexpr (sizeof(Stored) == sizeof(float)) {
        raw.numbers[k] = (*this)[k];
      } else {
        const float rounded = RoundToBfloat16((*this)[k]);
        uint32_t bits = 0;
        memcpy(&bits, &rounded, sizeof bits);
        raw.numbers[k] = static_cast<Stored>(bits >> 16);
      }
    }
    static_cast<Raw*>(array)[position] = raw;
  }

  // The pack of number(0), number(1) and so on.
  template <typename Number>
  TALLY_HOST_DEVICE static Pack Of(const Number& number) {
    Pack pack;
    for (int k = 0; k < kCount; ++k) pack[k] = number(k);
    return pack;
  }

  static constexpr int kWidth = kCount;

 private:
  struct alignas(kCount == 1 ? sizeof(Stored) : 16) Raw {
    std::array<Stored, kCount> numbers;
  };
};

// Which Pack a kernel is run with.
struct Format {
  static constexpr int kWide = 8;

  Type type;
  int width;

  // For runs of `length` numbers, which no pack may straddle.
  static constexpr Format For(Type type, int64_t length) {
    return {type, length % kWide == 0 ? kWide : 1};
  }

  // Calls `use` with a pack of this format.
  template <typename Use>
  auto Visit(const Use& use) const {
    if (type == Type::kFloat) return width == 1 ? use(Pack<float, 1>()) : use(Pack<float, kWide>());
    return width == 1 ? use(Pack<uint16_t, 1>()) : use(Pack<uint16_t, kWide>());
  }
};

// An array that is read or written one number at a time.
struct Numbers {
  void* data;
  Type type;

  TALLY_HOST_DEVICE float operator[](int64_t i) const {
    return type == Type::kFloat ? Pack<float, 1>::Load(data, i)[0]
                                : Pack<uint16_t, 1>::Load(data, i)[0];
  }
  TALLY_HOST_DEVICE void Set(int64_t i, float value) const {
    if (type == Type::kFloat) return Pack<float, 1>{{value}}.Store(data, i);
    Pack<uint16_t, 1>{{value}}.Store(data, i);
  }
};

// An array of matrices is transposed so that each has `rows` and `columns`. Returns where the
// number at `i` comes from.
template <typename Index>
TALLY_HOST_DEVICE Index BeforeTransposing(Index i, Index rows, Index columns) {
  if (rows == 1 || columns == 1) return i;
  const Index row = i / columns;
  const Index matrix = row / rows;
  return (matrix * columns + (i - row * columns)) * rows + (row - matrix * rows);
}

}  // namespace tally::cuda
