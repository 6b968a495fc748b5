#include "common/numbers/matrix_product.h"

#include <cmath>
#include <vector>

#include "common/numbers/random.h"
#include "hwy/highway.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

// Some are so small that their products would be denormal.
std::vector<float> Factors(int64_t size, int64_t key) {
  const Random random(1, Random::Purpose::kInit, {key});
  std::vector<float> factors(size);
  for (int64_t i = 0; i < size; ++i)
    factors[i] = AsFactor(std::ldexp(random.Uniform(i) - 0.5F, static_cast<int>(-50 - i % 23)));
  return factors;
}

TEST(MatrixProduct, GivesTheBitsOfPlainLoopsOnEveryInstructionSet) {
  for (const ProductShape shape :
       {ProductShape{1, 1, 1}, {7, 400, 33}, {12, 5, 64}, {13, 192, 3}}) {
    const std::vector<float> left = Factors(shape.rows * shape.terms, 0);
    const std::vector<float> right = Factors(shape.terms * shape.columns, 1);
    std::vector<float> want(shape.rows * shape.columns);
    for (int64_t i = 0; i < std::ssize(want); ++i) {
      for (int64_t term = 0; term < shape.terms; ++term) {
        want[i] += left[i / shape.columns * shape.terms + term] *
                   right[term * shape.columns + i % shape.columns];
      }
    }
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      std::vector<float> product(want.size(), 1);
      MatrixProduct(shape, left.data(), right.data(), product.data());
      EXPECT_THAT(product, SameBitsAs(want)) << hwy::TargetName(target);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST(MatrixProduct, AFactorThatIsNotFiniteStaysSo) {
  EXPECT_TRUE(std::isnan(AsFactor(NAN)));
  EXPECT_EQ(AsFactor(-0x1p61F), -INFINITY);
}

}  // namespace
}  // namespace tally
