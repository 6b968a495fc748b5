#include "cli/generation/sampler.h"

#include <array>
#include <cmath>

#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

// Of tokens whose probabilities are 0.1, 0.6 and 0.3.
std::array<double, 3> Shares(const Sampler& sampler) {
  constexpr int kDraws = 20'000;
  const std::array logits{std::log(0.1F), std::log(0.6F), std::log(0.3F)};
  std::array<double, 3> shares{};
  for (int i = 0; i < kDraws; ++i) shares[sampler.Choose(logits, i)] += 1.0 / kDraws;
  return shares;
}

TEST(Sampler, DrawsEachTokenAsOftenAsItsSettingsSay) {
  EXPECT_THAT(Shares({}), Pointwise(DoubleNear(0.01), {0.1, 0.6, 0.3}));
  EXPECT_THAT(Shares({.temperature = 0.5}),
              Pointwise(DoubleNear(0.01), {1 / 46.0, 36 / 46.0, 9 / 46.0}));
  EXPECT_THAT(Shares({.top_k = 2}), Pointwise(DoubleNear(0.01), {0.0, 2 / 3.0, 1 / 3.0}));
  for (const double temperature : {0.0, 1e-300})
    EXPECT_THAT(Shares({temperature}), Pointwise(DoubleNear(1e-9), {0.0, 1.0, 0.0}));
}

}  // namespace
}  // namespace tally
