// The exponential, for kernels. Highway includes it once for each instruction set.

#if defined(TALLY_CPU_EXP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_CPU_EXP_INL_H
#undef TALLY_CPU_EXP_INL_H
#else
#define TALLY_CPU_EXP_INL_H
#endif

#include <array>
#include <numbers>

#include "cpu/vectors/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

// The coefficients are from the lowest.
template <size_t kTerms>
HWY_INLINE V Polynomial(const std::array<float, kTerms>& coefficients, V x) {
  V sum = Splat(coefficients.back());
#pragma GCC unroll 16
  for (size_t i = 2; i <= kTerms; ++i) sum = Fma(sum, x, Splat(coefficients[kTerms - i]));
  return sum;
}

// e^x = power * (1 + rest).
struct Exponential {
  V power;
  V rest;

  HWY_INLINE V Value() const { return Fma(power, rest, power); }
  HWY_INLINE V LessOne() const { return Fma(power, rest, power - Splat(1)); }
};

// For x <= 0. Where the result would be denormal, it is zero.
HWY_INLINE Exponential Exp(V x) {
  constexpr float kLeast = -87;
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  // Adding this leaves an integer in the low bits, already biased as an exponent is.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr std::array kTaylor = {1.0F / 2,   1.0F / 6,   1.0F / 24,
                                  1.0F / 120, 1.0F / 720, 1.0F / 5040};
  const auto vanishes = x < Splat(kLeast);
  x = hn::IfThenZeroElse(vanishes, x);
  const V rounded = Fma(x, Splat(std::numbers::log2e_v<float>), Splat(kRounder));
  const V twos = rounded - Splat(kRounder);
  const V reduced = Fma(twos, Splat(-kLn2Low), Fma(twos, Splat(-kLn2High), x));
  const V power = hn::BitCast(D(), hn::ShiftLeft<23>(hn::BitCast(WordTag(), rounded)));
  return {hn::IfThenZeroElse(vanishes, power),
          Fma(reduced * reduced, Polynomial(kTaylor, reduced), reduced)};
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
