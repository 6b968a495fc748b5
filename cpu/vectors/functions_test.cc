#include "cpu/vectors/functions.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "cpu/vectors/isa.h"
#include "tests/support/testing.h"

namespace tally::cpu {
namespace {

using Kind = Activation::Kind;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::vector<float> Apply(Kind kind, std::vector<float> x) {
  ApplyFunction({kind}, x.data(), std::ssize(x), x.data());
  return x;
}

// Both signs of every magnitude from the denormals on, and densely those that activations have.
std::vector<float> Arguments(float largest) {
  std::vector<float> arguments;
  float x = 1e-40F;
  while (x < largest) {
    arguments.insert(arguments.end(), {x, -x});
    x *= x < 1e-3F ? 1.1F : 1.0003F;
  }
  return arguments;
}

// In units of the last place of a float, at its largest.
template <typename Exact>
double WorstError(Kind kind, float largest, const Exact& exact) {
  const std::vector<float> x = Arguments(largest);
  const std::vector<float> y = Apply(kind, x);
  double worst = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const double want = exact(double{x[i]});
    const double error = std::abs(y[i] - want) / (std::abs(want) * 0x1p-23 + 1e-37);
    if (!(error <= worst)) worst = error;
    if (std::isnan(worst)) break;
  }
  return worst;
}

double Below(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

TEST(Functions, AreWithinAFewUnitsInTheLastPlace) {
  EXPECT_LT(WorstError(Kind::kTanh, 1e30F, [](double x) { return std::tanh(x); }), 2.5);
  EXPECT_LT(WorstError(Kind::kSigmoid, 1e30F, [](double x) { return 1 / (1 + std::exp(-x)); }),
            2.5);
  // Further out, the rounding of x² counts for more and more of a vanishing tail.
  EXPECT_LT(WorstError(Kind::kGelu, 3, [](double x) { return x * Below(x); }), 6);
  EXPECT_LT(WorstError(Kind::kGelu, 12, [](double x) { return x * Below(x); }), 50);
  EXPECT_LT(WorstError(Kind::kSilu, 80, [](double x) { return x / (1 + std::exp(-x)); }), 3);
  const auto by_tanh = [](double x) {
    return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  };
  EXPECT_LT(WorstError(Kind::kGeluTanh, 3, by_tanh), 12);
}

TEST(Functions, ReachTheirLimitsAndKeepNan) {
  EXPECT_EQ(Apply(Kind::kTanh, {-kInfinity, 0, kInfinity}), (std::vector<float>{-1, 0, 1}));
  EXPECT_EQ(Apply(Kind::kSigmoid, {-kInfinity, 0, kInfinity}), (std::vector<float>{0, 0.5, 1}));
  EXPECT_EQ(Apply(Kind::kGelu, {-1e30F, 0, 1e30F}), (std::vector<float>{0, 0, 1e30F}));
  for (const Kind kind :
       {Kind::kRelu, Kind::kTanh, Kind::kSigmoid, Kind::kGelu, Kind::kGeluTanh, Kind::kSilu})
    EXPECT_TRUE(std::isnan(Apply(kind, {std::nanf("")})[0]));
}

TEST(Functions, GiveTheSameBitsOnEveryInstructionSet) {
  const std::vector<float> x = Arguments(1e30F);
  for (const Kind kind :
       {Kind::kRelu, Kind::kTanh, Kind::kSigmoid, Kind::kGelu, Kind::kGeluTanh, Kind::kSilu}) {
    SetIsaLimit(Isa::kPlain);
    const std::vector<float> want = Apply(kind, x);
    for (const Isa isa : {Isa::kAvx2, Isa::kAvx512}) {
      SetIsaLimit(isa);
      EXPECT_THAT(Apply(kind, x), SameBitsAs(want));
    }
  }
}

}  // namespace
}  // namespace tally::cpu
