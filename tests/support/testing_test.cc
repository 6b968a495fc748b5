#include "tests/support/testing.h"

#include <array>
#include <cmath>
#include <limits>
#include <vector>

namespace tally {
namespace {

using ::testing::Not;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

TEST(SameBitsAs, MatchesEqualFloatsInAnyContiguousContainer) {
  std::vector<float> floats = {1, -2.5F};
  EXPECT_THAT(floats, SameBitsAs({1, -2.5F}));
  EXPECT_THAT(absl::MakeSpan(floats), SameBitsAs(floats));
  EXPECT_THAT((std::array{1.0F, -2.5F}), SameBitsAs(floats));
  EXPECT_THAT(std::vector<float>(), SameBitsAs({}));
}

TEST(SameBitsAs, TellsTheTwoZerosApart) {
  EXPECT_THAT(std::vector{-0.0F}, SameBitsAs({-0.0F}));
  EXPECT_THAT(std::vector{-0.0F}, Not(SameBitsAs({0.0F})));
}

TEST(SameBitsAs, FindsANanEqualOnlyToItself) {
  EXPECT_THAT(std::vector{kNan}, SameBitsAs({kNan}));
  EXPECT_THAT(std::vector{kNan}, Not(SameBitsAs({-kNan})));
  EXPECT_THAT(std::vector{kNan}, Not(SameBitsAs({1.0F})));
}

TEST(SameBitsAs, RejectsAMissInTheLastPlaceAndSaysWhere) {
  const std::vector<float> floats = {2, std::nextafter(1.0F, 2.0F)};
  ::testing::StringMatchResultListener why;
  EXPECT_FALSE(SameBitsAs({2, 1}).MatchAndExplain(floats, &why));
  EXPECT_THAT(why.str(), Mentions("element 1", "0x3f800001", "0x3f800000"));
}

TEST(SameBitsAs, RejectsOtherLengths) {
  const std::vector<float> floats = {1, 2};
  EXPECT_THAT(floats, Not(SameBitsAs({1.0F})));
  EXPECT_THAT(floats, Not(SameBitsAs({1, 2, 0})));
}

TEST(SameBitsAs, KeepsItsOwnCopy) {
  std::vector<float> floats = {1, 2};
  const auto matcher = SameBitsAs(floats);
  floats[0] = 3;
  EXPECT_THAT(floats, Not(matcher));
}

}  // namespace
}  // namespace tally
