// The functions of `map`, for every back end. They need IEEE arithmetic alone.

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>
#include <string_view>

#include "common/base/host_device.h"
#include "common/numbers/portable_math.h"

namespace tally {

// In the order of how many operands they take. Each is as PyTorch's of that name, at its kinks too.
enum class MapFunction : uint8_t {
  // clang-format off
  kCopy, kDetach, kAbs, kFloor, kSqrt, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kErf, kHardsigmoid,
  kHardswish,
  kAdd, kSubtract, kMultiply, kDivide, kPower, kMaximum, kMinimum, kLess, kLessEqual, kEqual,
  kWhere, kClamp, kHardtanh
  // clang-format on
};

inline constexpr auto kFunctionNames = std::to_array<std::string_view>(
    {"copy", "detach",     "abs",      "floor",  "sqrt",  "exp",         "expm1",
     "log",  "log1p",      "sin",      "cos",    "erf",   "hardsigmoid", "hardswish",
     "add",  "subtract",   "multiply", "divide", "power", "maximum",     "minimum",
     "less", "less_equal", "equal",    "where",  "clamp", "hardtanh"});

inline constexpr int kMostOperands = 3;

inline std::optional<MapFunction> FunctionNamed(std::string_view name) {
  const auto* found = std::ranges::find(kFunctionNames, name);
  if (found == kFunctionNames.end()) return std::nullopt;
  return static_cast<MapFunction>(found - kFunctionNames.begin());
}

constexpr int OperandsOf(MapFunction function) {
  return function < MapFunction::kAdd ? 1 : (function < MapFunction::kWhere ? 2 : 3);
}

constexpr bool TakesIntegers(MapFunction function) {
  return function <= MapFunction::kAbs ||
         (function >= MapFunction::kAdd && function != MapFunction::kPower);
}

// How many of the first operands its derivatives depend on.
constexpr int OperandsOfDerivative(MapFunction function) {
  using enum MapFunction;
  if (function == kCopy || function == kAdd || function == kSubtract) return 0;
  return function == kWhere ? 1 : OperandsOf(function);
}

// Whether that operand's gradient is the result's own.
constexpr bool PassesGradient(MapFunction function, int operand) {
  return OperandsOfDerivative(function) == 0 && (operand == 0 || function == MapFunction::kAdd);
}

TALLY_HOST_DEVICE inline double RealPower(double base, double exponent) {
  if (exponent == 0 || base == 1) return 1;
  const double size = portable::Exp(exponent * portable::Log(std::abs(base)));
  if (!(base < 0)) return size;
  if (std::floor(exponent) != exponent) return std::numeric_limits<double>::quiet_NaN();
  return std::floor(exponent / 2) == exponent / 2 ? size : -size;
}

// Those that floats and integers have in common. NaN goes through each.
template <typename T>
TALLY_ALWAYS_INLINE TALLY_HOST_DEVICE T ApplyExactly(MapFunction function, T a, T b, T c) {
  using enum MapFunction;
  switch (function) {
    case kMaximum:
      return a < b || b != b ? b : a;  // NOLINT(misc-redundant-expression)
    case kMinimum:
      return a > b || b != b ? b : a;  // NOLINT(misc-redundant-expression)
    case kLess:
      return a < b ? 1 : 0;
    case kLessEqual:
      return a <= b ? 1 : 0;
    case kEqual:
      return a == b ? 1 : 0;
    case kWhere:
      return a != 0 ? b : c;
    case kClamp:
    case kHardtanh: {
      const T raised = a < b ? b : a;
      return raised > c ? c : raised;
    }
    default:
      return a;
  }
}

// They wrap around. A quotient is rounded down, and is 0 for a divisor of 0.
TALLY_HOST_DEVICE inline int64_t Apply(MapFunction function, int64_t a, int64_t b, int64_t c) {
  using enum MapFunction;
  const auto left = static_cast<uint64_t>(a);
  const auto right = static_cast<uint64_t>(b);
  switch (function) {
    case kAbs:
      return static_cast<int64_t>(a < 0 ? 0 - left : left);
    case kAdd:
      return static_cast<int64_t>(left + right);
    case kSubtract:
      return static_cast<int64_t>(left - right);
    case kMultiply:
      return static_cast<int64_t>(left * right);
    case kDivide:
      if (b == 0 || b == -1) return static_cast<int64_t>(left * right);
      return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
    default:
      return ApplyExactly(function, a, b, c);
  }
}

TALLY_ALWAYS_INLINE TALLY_HOST_DEVICE float Apply(MapFunction function, float a, float b, float c) {
  using enum MapFunction;
  constexpr float kTiny = 1e-8F;  // Below this, both expm1 and log1p round to their operand.
  switch (function) {
    case kAbs:
      return std::abs(a);
    case kFloor:
      return std::floor(a);
    case kSqrt:
      return std::sqrt(a);
    case kExp:
      return static_cast<float>(portable::Exp(a));
    case kExpm1:
      return std::abs(a) < kTiny ? a : static_cast<float>(portable::Exp(a) - 1);
    case kLog:
      return static_cast<float>(portable::Log(a));
    case kLog1p:
      return std::abs(a) < kTiny ? a : static_cast<float>(portable::Log(1.0 + a));
    case kSin:
      return std::abs(a) < 1e-4F ? a : static_cast<float>(portable::SinPi(a / std::numbers::pi));
    case kCos:
      return static_cast<float>(portable::CosPi(a / std::numbers::pi));
    case kErf:
      return static_cast<float>(portable::Erf(a));
    case kHardsigmoid:
      return ApplyExactly(kClamp, a + 3, 0.0F, 6.0F) * (1.0F / 6);
    case kHardswish:
      return a * (ApplyExactly(kClamp, a + 3, 0.0F, 6.0F) * (1.0F / 6));
    case kAdd:
      return a + b;
    case kSubtract:
      return a - b;
    case kMultiply:
      return a * b;
    case kDivide:
      return a / b;
    case kPower:
      return static_cast<float>(RealPower(a, b));
    default:
      return ApplyExactly(function, a, b, c);
  }
}

// Of one operand, from the result's, which is `dy`.
TALLY_ALWAYS_INLINE TALLY_HOST_DEVICE float GradientOf(MapFunction function, int operand, float a,
                                                       float b, float c, float dy) {
  using enum MapFunction;
  const bool is_first = operand == 0;
  switch (function) {
    case kCopy:
    case kAdd:
      return dy;
    case kSubtract:
      return is_first ? dy : -dy;
    case kAbs:
      return a == 0 ? 0 : (a < 0 ? -dy : dy);
    case kSqrt:
      return dy / (2 * std::sqrt(a));
    case kExp:
    case kExpm1:
      return static_cast<float>(dy * portable::Exp(a));
    case kLog:
      return dy / a;
    case kLog1p:
      return dy / (1 + a);
    case kSin:
      return static_cast<float>(dy * portable::CosPi(a / std::numbers::pi));
    case kCos:
      return static_cast<float>(-dy * portable::SinPi(a / std::numbers::pi));
    case kErf:
      return static_cast<float>(dy * 2 * std::numbers::inv_sqrtpi * portable::Exp(-double{a} * a));
    case kHardsigmoid:
      return std::abs(a) < 3 ? dy * (1.0F / 6) : 0;
    case kHardswish: {
      const float slope = a < 3 ? a * (1.0F / 3) + 0.5F : 1;
      return a <= -3 ? 0 : dy * slope;
    }
    case kMultiply:
      return dy * (is_first ? b : a);
    case kDivide:
      return is_first ? dy / b : -dy * (a / b / b);
    case kPower:
      if (is_first) return b == 0 ? 0 : static_cast<float>(dy * b * RealPower(a, b - 1.0));
      return a == 0 && b >= 0 ? 0 : static_cast<float>(dy * RealPower(a, b) * portable::Log(a));
    case kMaximum:
    case kMinimum:
      if (a == b) return dy / 2;
      return ((a < b) == (function == kMinimum)) == is_first ? dy : 0;
    case kWhere:
      return !is_first && (a != 0) == (operand == 1) ? dy : 0;
    case kClamp:
      if (is_first) return b <= a && a <= c ? dy : 0;
      return (operand == 1 ? a < b && b < c : a > c || b > c) ? dy : 0;
    case kHardtanh:
      return is_first && b < a && a < c ? dy : 0;
    default:
      return 0;
  }
}

}  // namespace tally
