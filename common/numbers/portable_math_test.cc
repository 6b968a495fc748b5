#include "common/numbers/portable_math.h"

#include <cmath>
#include <limits>

#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(PortableMath, AgreesWithLibmToAFewUnitsInTheLastPlace) {
  for (int i = -70'000; i <= 70'000; i += 7) {
    const double x = i / 100.0;
    ASSERT_DOUBLE_EQ(portable::Exp(x), std::exp(x)) << x;
    ASSERT_DOUBLE_EQ(portable::Log(std::exp(x)), std::log(std::exp(x))) << x;
  }
  EXPECT_NEAR(portable::Pow(0.999, 1000), std::pow(0.999, 1000), 1e-13);
  EXPECT_EQ(portable::Pow(0, 0), 1);
}

TEST(PortableMath, KeepsWhatIsNotFiniteSo) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_EQ(portable::Exp(-kInfinity), 0);
  EXPECT_EQ(portable::Exp(kInfinity), kInfinity);
  EXPECT_EQ(portable::Log(0), -kInfinity);
  EXPECT_TRUE(std::isnan(portable::Exp(std::nan(""))));
  EXPECT_TRUE(std::isnan(portable::Log(std::nan(""))));
}

TEST(PortableMath, CosinesAndSinesAreThoseOfLibm) {
  for (int i = -3000; i <= 3000; ++i) {
    const long double angle = std::numbers::pi_v<long double> * (i / 1024.0);
    ASSERT_NEAR(portable::CosPi(i / 1024.0), std::cos(angle), 1e-15);
    ASSERT_NEAR(portable::SinPi(i / 1024.0), std::sin(angle), 1e-15);
  }
}

}  // namespace
}  // namespace tally
