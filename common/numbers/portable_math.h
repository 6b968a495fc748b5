#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "common/base/host_device.h"

// Functions built from IEEE arithmetic alone. Those of libm may differ in the last bit between
// versions and instruction sets, and hosts of one job need not have the same libm.
namespace tally::portable {

// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

// The polynomial with Coefficient(From) ... Coefficient(Terms - 1), at x.
template <int Terms, auto Coefficient, int From = 0>
TALLY_HOST_DEVICE double Polynomial(double x) {
  constexpr double kLowest = Coefficient(From);
  if constexpr (From + 1 == Terms) {
    return kLowest;
  } else {
    return Polynomial<Terms, Coefficient, From + 1>(x) * x + kLowest;
  }
}

constexpr double InverseFactorial(int n) {
  double factorial = 1;
  for (int i = 2; i <= n; ++i) factorial *= i;
  return 1 / factorial;
}

constexpr double InverseOdd(int n) { return 1.0 / (2 * n + 1); }

constexpr double CosineTerm(int n) { return (n % 2 == 0 ? 1 : -1) * InverseFactorial(2 * n); }

// Exp and Log are within a few units in the last place.
TALLY_HOST_DEVICE inline double Exp(double x) {
  if (std::isnan(x)) return x;
  if (x > 710) return std::numeric_limits<double>::infinity();
  if (x < -746) return 0;
  const double twos = std::floor(x * std::numbers::log2e + 0.5);
  const double rest = (x - twos * kLn2High) - twos * kLn2Low;
  return std::ldexp(Polynomial<14, InverseFactorial>(rest), static_cast<int>(twos));
}

TALLY_HOST_DEVICE inline double Log(double x) {
  if (x == 0) return -std::numeric_limits<double>::infinity();
  if (x < 0) return std::numeric_limits<double>::quiet_NaN();
  if (!std::isfinite(x)) return x;
  int twos = 0;
  double mantissa = std::frexp(x, &twos);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --twos;
  }
  // log m = 2 atanh((m - 1) / (m + 1)).
  const double ratio = (mantissa - 1) / (mantissa + 1);
  return twos * kLn2High + (2 * ratio * Polynomial<12, InverseOdd>(ratio * ratio) + twos * kLn2Low);
}

// cos(pi x) and sin(pi x), to within 1e-15.
TALLY_HOST_DEVICE inline double CosPi(double x) {
  const double turn = std::abs(x - 2 * std::floor(x / 2 + 0.5));  // From 0 to 1.
  const double angle = std::numbers::pi * (turn > 0.5 ? 1 - turn : turn);
  return (turn > 0.5 ? -1 : 1) * Polynomial<12, CosineTerm>(angle * angle);
}
TALLY_HOST_DEVICE inline double SinPi(double x) { return CosPi(x - 0.5); }

// To within 1e-11, from the series whose terms all have the sign of x.
TALLY_HOST_DEVICE inline double Erf(double x) {
  if (std::abs(x) > 5) return x < 0 ? -1 : 1;
  double sum = x;
  double term = x;
  for (int odd = 3; std::abs(term) > 1e-12 * std::abs(sum); odd += 2)
    sum += term *= 2 * x * x / odd;
  return 2 * std::numbers::inv_sqrtpi * Exp(-x * x) * sum;
}

// For exponent >= 0.
constexpr double Pow(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= base;
    base *= base;
  }
  return result;
}

}  // namespace tally::portable
