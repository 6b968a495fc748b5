#include "data/augment.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using Values = std::vector<float>;

// Every image that a step makes of a grey square, in many draws.
std::set<Values> Outcomes(std::string_view step, int64_t side, const Values& values,
                          bool bounded = false) {
  const proto::Job job =
      SampleJob({"model.input=[1, 1, 1]", absl::StrCat("data.augment={", step, "}")});
  std::set<Values> outcomes;
  for (int draw = 0; draw < 300; ++draw) {
    Picture<float> image{side, side, 1, values};
    Picture<float> spare;
    Augment(job.data().augment(0), Random(1, Random::Purpose::kAugment, {draw}), {bounded, {-1}},
            image, spare);
    outcomes.insert(image.values);
  }
  return outcomes;
}

// Of one figure of each outcome.
std::pair<double, double> RangeOf(const std::set<Values>& outcomes,
                                  const std::function<double(const Values&)>& figure) {
  std::set<double> figures;
  for (const Values& outcome : outcomes) figures.insert(figure(outcome));
  return {*figures.begin(), *figures.rbegin()};
}

auto Spans(double least, double most, double slack) {
  return ::testing::Pair(::testing::DoubleNear(least, slack), ::testing::DoubleNear(most, slack));
}

// Each value of 9 by 9 is its column, from -4.
Values Ramp() {
  Values ramp(81);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = static_cast<float>(i % 9) - 4;
  return ramp;
}

TEST(Augment, FlipsOneWayOrNotAtAll) {
  EXPECT_THAT(Outcomes("random_flip", 2, {1, 2, 3, 4}),
              ElementsAre(Values{1, 2, 3, 4}, Values{2, 1, 4, 3}));
  EXPECT_THAT(Outcomes("random_flip: {rate: 1, vertical: true}", 2, {1, 2, 3, 4}),
              ElementsAre(Values{3, 4, 1, 2}));
}

TEST(Augment, ACropTakesEveryShiftAndPadsWithZeros) {
  const auto outcomes = Outcomes("random_crop: {padding: 1}", 2, {1, 2, 3, 4});
  EXPECT_EQ(outcomes.size(), 9);
  EXPECT_THAT(outcomes, ::testing::IsSupersetOf({Values{0, 0, 0, 1}, Values{4, 0, 0, 0}}));
}

TEST(Augment, ACutoutFillsASquareWithTheMean) {
  const auto filled = [](const Values& values) { return std::ranges::count(values, -1); };
  EXPECT_THAT(RangeOf(Outcomes("cutout: {size: 3}", 5, Values(25, 1)), filled), Spans(4, 9, 0));
}

TEST(Augment, BrightnessScalesFromBlackAndContrastFromTheMean) {
  const Values image = {0.2F, 0.2F, 0.8F, 0.8F};
  const auto dark = [](const Values& values) { return values[0]; };
  const auto light = [](const Values& values) { return values[3]; };
  EXPECT_THAT(RangeOf(Outcomes("color_jitter: {brightness: 0.5}", 2, image), light),
              Spans(0.4, 1.2, 0.02));
  EXPECT_THAT(
      RangeOf(Outcomes("color_jitter: {brightness: 0.5}", 2, image, /*bounded=*/true), light),
      Spans(0.4, 1, 0.02));
  EXPECT_THAT(RangeOf(Outcomes("color_jitter: {contrast: 0.5}", 2, image), dark),
              Spans(0.05, 0.35, 0.02));
}

TEST(Augment, ARotationTurnsAboutTheMiddleByUpToItsDegrees) {
  const auto outcomes = Outcomes("random_rotation: {degrees: 30}", 9, Ramp());
  const auto degrees = [](const Values& values) {
    return std::atan2(values[49], values[41]) * 180 / std::numbers::pi;
  };
  EXPECT_THAT(RangeOf(outcomes, degrees), Spans(-30, 30, 1));
  EXPECT_THAT(
      RangeOf(outcomes, [](const Values& values) { return std::hypot(values[49], values[41]); }),
      Spans(1, 1, 1e-5));
}

TEST(Augment, AResizedCropStretchesAPieceFromAnywhere) {
  const auto outcomes =
      Outcomes("random_resized_crop: {scale: [0.111, 0.112], ratio: [1, 1]}", 9, Ramp());
  EXPECT_THAT(RangeOf(outcomes, [](const Values& values) { return values[41] - values[40]; }),
              Spans(1.0 / 3, 1.0 / 3, 1e-5));
  EXPECT_THAT(RangeOf(outcomes, [](const Values& values) { return values[40]; }),
              Spans(-3, 3, 1e-5));
}

}  // namespace
}  // namespace tally
