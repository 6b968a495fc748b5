#include "cpu/vectors/functions.h"

#include <algorithm>
#include <array>
#include <numbers>

// clang-format off
#include "common/numbers/vector_targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors/functions.cc"
#include "hwy/foreach_target.h"
#include "cpu/vectors/exp-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tally::cpu::HWY_NAMESPACE {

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

// Of a function that needs its input for its derivative. What a caller leaves is not computed.
struct WithDerivative {
  V value;
  V derivative;
};

HWY_INLINE WithDerivative Gelu(V x) {
  const Normal normal(x);
  return {x * normal.below, Fma(x, normal.density, normal.below)};
}

// x times the sigmoid of `argument`, whose derivative is `slope`.
HWY_INLINE WithDerivative Gated(V x, V argument, V slope) {
  const V gate = Sigmoid(argument);
  return {x * gate, Fma(gate * (Splat(1) - gate) * x, slope, gate)};
}

HWY_INLINE WithDerivative GeluByTanh(V x) {
  constexpr auto kLinear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  constexpr auto kCubic = static_cast<float>(0.044715 * kLinear);
  return Gated(x, x * Fma(x * x, Splat(kCubic), Splat(kLinear)),
               Fma(x * x, Splat(3 * kCubic), Splat(kLinear)));
}

HWY_INLINE WithDerivative Silu(V x) { return Gated(x, x, Splat(1)); }

// Calls `store(of(x), place)` for each vector. One vector's polynomial is a long chain, so several
// are under way at once.
template <typename Of, typename Store>
HWY_INLINE void Map(const float* x, int64_t size, const Of& of, const Store& store) {
  constexpr int64_t kAbreast = HWY_NATIVE_FMA ? 4 : 1;
  int64_t at = 0;
  for (; at + kAbreast * kLanes <= size; at += kAbreast * kLanes) {
    decltype(of(V())) results[kAbreast];  // NOLINT(modernize-avoid-c-arrays): for the alignment.
#pragma GCC unroll 4
    for (int64_t v = 0; v < kAbreast; ++v) results[v] = of(WholeVector{at + v * kLanes}.Load(x));
#pragma GCC unroll 4
    for (int64_t v = 0; v < kAbreast; ++v) store(results[v], WholeVector{at + v * kLanes});
  }
  for (; at < size; at += kLanes) {
    const PartialVector rest{at, static_cast<size_t>(std::min<int64_t>(size - at, kLanes))};
    store(of(rest.Load(x)), rest);
  }
}

void ApplyFunction(Activation function, const float* x, int64_t size, float* y) {
  const auto apply = [=](const auto& of) TALLY_LAMBDA {
    Map(x, size, of, [=](V value, auto at) TALLY_LAMBDA { at.Store(value, y); });
  };
  switch (function.kind) {
    case Activation::Kind::kRelu:
      if (function.slope == 0) return apply([](V v) TALLY_LAMBDA { return Relu(v); });
      return apply([=](V v) TALLY_LAMBDA {
        return hn::IfThenElse(v < hn::Zero(D()), v * Splat(function.slope), v);
      });
    case Activation::Kind::kTanh:
      return apply([](V v) TALLY_LAMBDA { return Tanh(v); });
    case Activation::Kind::kSigmoid:
      return apply([](V v) TALLY_LAMBDA { return Sigmoid(v); });
    case Activation::Kind::kGelu:
      return apply([](V v) TALLY_LAMBDA { return Gelu(v).value; });
    case Activation::Kind::kGeluTanh:
      return apply([](V v) TALLY_LAMBDA { return GeluByTanh(v).value; });
    case Activation::Kind::kSilu:
      return apply([](V v) TALLY_LAMBDA { return Silu(v).value; });
  }
}

void DifferentiateFunction(Activation function, const float* from, const float* dy, int64_t size,
                           float* dx) {
  const auto apply = [=](const auto& of) TALLY_LAMBDA {
    ForEachVector(size, [&](auto vector) TALLY_LAMBDA {
      vector.Store(of(vector.Load(from), vector.Load(dy)), dx);
    });
  };
  switch (function.kind) {
    case Activation::Kind::kRelu:
      return apply([=](V y, V by) TALLY_LAMBDA {
        const V below = function.slope == 0 ? hn::Zero(D()) : by * Splat(function.slope);
        return hn::IfThenElse(y <= hn::Zero(D()), below, by);
      });
    case Activation::Kind::kTanh:
      return apply([](V y, V by) TALLY_LAMBDA { return by * Fma(hn::Neg(y), y, Splat(1)); });
    case Activation::Kind::kSigmoid:
      return apply([](V y, V by) TALLY_LAMBDA { return by * (y * (Splat(1) - y)); });
    case Activation::Kind::kGelu:
      return apply([](V x, V by) TALLY_LAMBDA { return by * Gelu(x).derivative; });
    case Activation::Kind::kGeluTanh:
      return apply([](V x, V by) TALLY_LAMBDA { return by * GeluByTanh(x).derivative; });
    case Activation::Kind::kSilu:
      return apply([](V x, V by) TALLY_LAMBDA { return by * Silu(x).derivative; });
  }
}

void ApplyAndKeepDerivative(Activation function, float* x, int64_t size, float* y) {
  const auto apply = [=](const auto& of) TALLY_LAMBDA {
    Map(x, size, of, [=](const WithDerivative& result, auto at) TALLY_LAMBDA {
      at.Store(result.value, y);
      at.Store(result.derivative, x);
    });
  };
  if (function.kind == Activation::Kind::kGelu)
    return apply([](V v) TALLY_LAMBDA { return Gelu(v); });
  if (function.kind == Activation::Kind::kSilu)
    return apply([](V v) TALLY_LAMBDA { return Silu(v); });
  apply([](V v) TALLY_LAMBDA { return GeluByTanh(v); });
}

void MultiplyEach(const float* left, const float* right, int64_t size, float* to) {
  ForEachVector(size, [=](auto at) TALLY_LAMBDA { at.Store(at.Load(left) * at.Load(right), to); });
}

void ScaleKept(const bool* kept, float scale, const float* from, int64_t size, float* to) {
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) {
    const auto bytes =
        hn::LoadU(hn::Rebind<uint8_t, D>(), reinterpret_cast<const uint8_t*>(kept + at));
    const V ones = hn::ConvertTo(D(), hn::PromoteTo(hn::RebindToSigned<D>(), bytes));
    hn::StoreU(hn::LoadU(D(), from + at) * (ones * Splat(scale)), D(), to + at);
  }
  for (; at < size; ++at) to[at] = from[at] * (kept[at] ? scale : 0);
}

}  // namespace tally::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::cpu {

HWY_EXPORT(ApplyFunction);
HWY_EXPORT(DifferentiateFunction);
HWY_EXPORT(ApplyAndKeepDerivative);
HWY_EXPORT(MultiplyEach);
HWY_EXPORT(ScaleKept);

void ApplyFunction(Activation function, const float* x, int64_t size, float* y) {
  HWY_DYNAMIC_DISPATCH(ApplyFunction)(function, x, size, y);
}

void DifferentiateFunction(Activation function, const float* from, const float* dy, int64_t size,
                           float* dx) {
  HWY_DYNAMIC_DISPATCH(DifferentiateFunction)(function, from, dy, size, dx);
}

void ApplyAndKeepDerivative(Activation function, float* x, int64_t size, float* y) {
  HWY_DYNAMIC_DISPATCH(ApplyAndKeepDerivative)(function, x, size, y);
}

void MultiplyEach(const float* left, const float* right, int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(MultiplyEach)(left, right, size, to);
}

void ScaleKept(const bool* kept, float scale, const float* from, int64_t size, float* to) {
  HWY_DYNAMIC_DISPATCH(ScaleKept)(kept, scale, from, size, to);
}

}  // namespace tally::cpu
#endif
