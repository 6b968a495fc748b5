#include "cpu/vectors/functions.h"

#include <array>
#include <numbers>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/functions.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/vector-inl.h"
// clang-format on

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

HWY_INLINE V Tanh(V x) {
  const V less_one = Exp(hn::Abs(x) * Splat(-2)).LessOne();
  return hn::CopySign(less_one / (less_one + Splat(2)), x);
}

HWY_INLINE V Sigmoid(V x) {
  const V small = Exp(hn::Neg(hn::Abs(x))).Value();
  return hn::IfThenElse(x < hn::Zero(D()), small, Splat(1)) / (Splat(1) + small);
}

// Of the standard normal distribution at x.
struct Normal {
  HWY_INLINE explicit Normal(V x) {
    // With t = 1 / (1 + |x| / 4), the tail beyond |x| is e^(-x²/2) t P(t). This P is fitted by
    // least squares at Chebyshev's points for |x| <= 14, and its relative error there is under
    // 1e-7.
    constexpr std::array kTail = {0.0997998193F, 0.0984754711F, 0.104053773F,
                                  0.0316776559F, 0.204815209F,  -0.210387275F,
                                  0.30030188F,   -0.154905915F, 0.0261693597F};
    const V bell = Exp(x * x * Splat(-0.5F)).Value();
    const V t = Splat(1) / Fma(hn::Abs(x), Splat(0.25F), Splat(1));
    const V tail = bell * t * Polynomial(kTail, t);
    below = hn::IfThenElse(x < hn::Zero(D()), tail, Splat(1) - tail);
    density = bell * Splat(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  }

  V below;
  V density;
};

void ApplyFunction(op::Activation function, const float* x, int64_t size, float* y) {
  const auto apply = [=](const auto& of) TALLY_LAMBDA {
    ForEachVector(size, [&](auto vector) TALLY_LAMBDA { vector.Store(of(vector.Load(x)), y); });
  };
  switch (function.kind) {
    case op::Activation::Kind::kRelu:
      if (function.slope == 0) return apply([](V v) TALLY_LAMBDA { return Relu(v); });
      return apply([=](V v) TALLY_LAMBDA {
        return hn::IfThenElse(v < hn::Zero(D()), v * Splat(function.slope), v);
      });
    case op::Activation::Kind::kTanh:
      return apply([](V v) TALLY_LAMBDA { return Tanh(v); });
    case op::Activation::Kind::kSigmoid:
      return apply([](V v) TALLY_LAMBDA { return Sigmoid(v); });
    case op::Activation::Kind::kGelu:
      return apply([](V v) TALLY_LAMBDA { return v * Normal(v).below; });
  }
}

void DifferentiateFunction(op::Activation function, const float* from, const float* dy,
                           int64_t size, float* dx) {
  const auto apply = [=](const auto& of) TALLY_LAMBDA {
    ForEachVector(size, [&](auto vector) TALLY_LAMBDA {
      vector.Store(of(vector.Load(from), vector.Load(dy)), dx);
    });
  };
  switch (function.kind) {
    case op::Activation::Kind::kRelu:
      return apply([=](V y, V by) TALLY_LAMBDA {
        const V below = function.slope == 0 ? hn::Zero(D()) : by * Splat(function.slope);
        return hn::IfThenElse(y <= hn::Zero(D()), below, by);
      });
    case op::Activation::Kind::kTanh:
      return apply([](V y, V by) TALLY_LAMBDA { return by * Fma(hn::Neg(y), y, Splat(1)); });
    case op::Activation::Kind::kSigmoid:
      return apply([](V y, V by) TALLY_LAMBDA { return by * (y * (Splat(1) - y)); });
    case op::Activation::Kind::kGelu:
      return apply([](V x, V by) TALLY_LAMBDA {
        const Normal normal(x);
        return by * Fma(x, normal.density, normal.below);
      });
  }
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(ApplyFunction);
HWY_EXPORT(DifferentiateFunction);

void ApplyFunction(op::Activation function, const float* x, int64_t size, float* y) {
  HWY_DYNAMIC_DISPATCH(ApplyFunction)(function, x, size, y);
}

void DifferentiateFunction(op::Activation function, const float* from, const float* dy,
                           int64_t size, float* dx) {
  HWY_DYNAMIC_DISPATCH(DifferentiateFunction)(function, from, dy, size, dx);
}

}  // namespace tally::cpu
#endif
