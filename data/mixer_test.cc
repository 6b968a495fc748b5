#include "data/mixer.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <set>
#include <string>
#include <vector>

#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

constexpr int64_t kExamples = 4000;
constexpr int64_t kHeight = 6;
constexpr int64_t kWidth = 9;
constexpr int64_t kChannels = 2;
constexpr int64_t kValues = kHeight * kWidth * kChannels;

Mixer MixerOf(const std::string& steps) {
  return {SampleJob({"model.input=[2, 6, 9]", "data.augment=" + steps}), /*outputs=*/3};
}

// What has become of an image of ones in class 0, whose partner is all zeros and in class 2.
struct Mixed {
  std::vector<float> image;
  std::vector<float> target;

  bool IsBlended() const { return image[0] > 0 && image[0] < 1; }
};

std::vector<Mixed> Outcomes(const std::string& steps) {
  Batch batch{kExamples, std::vector<float>(kExamples * kValues, 1),
              std::vector<int32_t>(kExamples, 0)};
  Batch partners{kExamples, std::vector<float>(kExamples * kValues, 0),
                 std::vector<int32_t>(kExamples, 2)};
  MixerOf(steps).Mix(0, {0, kExamples}, partners, batch);
  EXPECT_TRUE(batch.labels.empty());
  std::vector<Mixed> outcomes;
  for (int64_t i = 0; i < kExamples; ++i) {
    const float* image = &batch.inputs[i * kValues];
    const float* target = &batch.values[i * 3];
    outcomes.push_back({{image, image + kValues}, {target, target + 3}});
  }
  return outcomes;
}

template <typename Predicate>
double ShareOf(const std::vector<Mixed>& outcomes, const Predicate& predicate) {
  return static_cast<double>(std::ranges::count_if(outcomes, predicate)) / kExamples;
}

TEST(Mixer, TheTargetHasEachExamplesShareOfTheImage) {
  for (const Mixed& mixed : Outcomes("[mixup: {alpha: 0.2}, cutmix]")) {
    double sum = 0;
    for (const float value : mixed.image) sum += value;
    const auto share = static_cast<float>(sum / kValues);
    ASSERT_THAT(mixed.target,
                ::testing::Pointwise(::testing::FloatNear(1e-6F), {share, 0.0F, 1 - share}));
  }
}

TEST(Mixer, SharesFollowTheBetaDistribution) {
  const auto expect = [](const std::string& alpha, const auto& cumulative) {
    const std::vector<Mixed> outcomes = Outcomes("{mixup: {alpha: " + alpha + "}}");
    for (const double x : {0.02, 0.2, 0.4, 0.7, 0.9}) {
      EXPECT_NEAR(ShareOf(outcomes, [&](const Mixed& mixed) { return mixed.target[0] < x; }),
                  cumulative(x), 0.025)
          << "alpha " << alpha << ", at " << x;
    }
  };
  expect("0.001", [](double) { return 0.5; });
  expect("0.5", [](double x) { return 2 / std::numbers::pi * std::asin(std::sqrt(x)); });
  expect("1", [](double x) { return x; });
  expect("2", [](double x) { return x * x * (3 - 2 * x); });
  expect("1000", [](double x) { return x < 0.5 ? 0.0 : 1.0; });
}

TEST(Mixer, CutmixPastesOneRectangleInAllChannels) {
  std::set<int64_t> touched;
  for (const Mixed& mixed : Outcomes("cutmix")) {
    std::set<int64_t> rows;
    std::set<int64_t> columns;
    for (int64_t i = 0; i < kValues; ++i) {
      if (mixed.image[i] == 1) continue;
      rows.insert(i / kChannels / kWidth);
      columns.insert(i / kChannels % kWidth);
      touched.insert(i);
    }
    if (rows.empty()) continue;
    ASSERT_EQ(std::ranges::count(mixed.image, 0), (*rows.rbegin() - *rows.begin() + 1) *
                                                      (*columns.rbegin() - *columns.begin() + 1) *
                                                      kChannels);
  }
  EXPECT_EQ(touched.size(), kValues);
}

TEST(Mixer, AnExampleGetsOneOfTheTwoAtItsRate) {
  const std::vector<Mixed> outcomes =
      Outcomes("[mixup: {alpha: 1000, rate: 0.4}, cutmix: {alpha: 1000, rate: 0.8}]");
  const auto is_blended = [](const Mixed& mixed) { return mixed.IsBlended(); };
  const auto is_cut = [](const Mixed& mixed) { return std::ranges::count(mixed.image, 0) > 0; };
  EXPECT_NEAR(ShareOf(outcomes, is_blended), 0.2, 0.025);
  EXPECT_NEAR(ShareOf(outcomes, is_cut), 0.4, 0.025);
  EXPECT_EQ(ShareOf(outcomes, [&](const Mixed& each) { return is_blended(each) && is_cut(each); }),
            0);
}

TEST(Mixer, APartnerIsAnyOtherPosition) {
  const Mixer mixer = MixerOf("mixup");
  std::set<int64_t> partners;
  for (int64_t epoch = 0; epoch < 50; ++epoch) partners.insert(mixer.Partner(epoch, 2, 4));
  EXPECT_THAT(partners, ::testing::ElementsAre(0, 1, 3));
  EXPECT_EQ(mixer.Partner(0, 0, 1), 0);
}

}  // namespace
}  // namespace tally
