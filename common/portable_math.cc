#include "common/portable_math.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

namespace tally::portable {
namespace {

// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

// The polynomial with coefficient(0) ... coefficient(Terms - 1), at x.
template <int Terms, auto Coefficient>
double Polynomial(double x) {
  static constexpr auto kCoefficients = [] {
    std::array<double, Terms> all{};
    for (int i = 0; i < Terms; ++i) all[i] = Coefficient(i);
    return all;
  }();
  double sum = 0;
  for (int i = Terms - 1; i >= 0; --i) sum = sum * x + kCoefficients[i];
  return sum;
}

constexpr double InverseFactorial(int n) {
  double factorial = 1;
  for (int i = 2; i <= n; ++i) factorial *= i;
  return 1 / factorial;
}

constexpr double InverseOdd(int n) { return 1.0 / (2 * n + 1); }

}  // namespace

double Exp(double x) {
  if (std::isnan(x)) return x;
  if (x > 710) return std::numeric_limits<double>::infinity();
  if (x < -746) return 0;
  const double twos = std::floor(x * std::numbers::log2e + 0.5);
  const double rest = (x - twos * kLn2High) - twos * kLn2Low;
  return std::ldexp(Polynomial<14, InverseFactorial>(rest), static_cast<int>(twos));
}

double Log(double x) {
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

double Pow(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= base;
    base *= base;
  }
  return result;
}

}  // namespace tally::portable
