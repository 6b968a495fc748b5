#pragma once

#include <cstdint>
#include <type_traits>

#include "common/base/host_device.h"

namespace tally {

enum class ScalarType : uint8_t { kFloat, kInt64, kInt32, kBool };

constexpr int64_t BytesOf(ScalarType element) {
  return element == ScalarType::kBool ? 1 : (element == ScalarType::kInt64 ? 8 : 4);
}

// Of a float or an int64, for a kernel that only moves it.
constexpr int64_t FloatsOf(ScalarType element) { return BytesOf(element) / 4; }

// As static_cast, but a float that no int64 can hold gives 0, and not what the processor likes.
template <typename To, typename From>
constexpr To Converted(From value) {
  if constexpr (std::is_same_v<To, int64_t> && std::is_floating_point_v<From>) {
    if (!(value > -0x1p63 && value < 0x1p63)) return 0;
  }
  return static_cast<To>(value);
}

// An array of floats, int64s or booleans.
struct Scalars {
  void* data;
  ScalarType element = ScalarType::kFloat;

  template <typename T>
  TALLY_HOST_DEVICE T Get(int64_t i) const {
    if (element == ScalarType::kFloat) return Converted<T>(static_cast<float*>(data)[i]);
    if (element == ScalarType::kBool) return Converted<T>(static_cast<bool*>(data)[i]);
    return Converted<T>(static_cast<int64_t*>(data)[i]);
  }
  template <typename T>
  TALLY_HOST_DEVICE void Set(int64_t i, T value) const {
    if (element == ScalarType::kFloat) {
      static_cast<float*>(data)[i] = Converted<float>(value);
    } else if (element == ScalarType::kBool) {
      static_cast<bool*>(data)[i] = value != 0;
    } else {
      static_cast<int64_t*>(data)[i] = Converted<int64_t>(value);
    }
  }
};

}  // namespace tally
