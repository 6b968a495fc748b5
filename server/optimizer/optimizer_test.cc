#include "server/optimizer/optimizer.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <limits>
#include <utility>
#include <vector>

#include "common/numbers/random.h"
#include "hwy/highway.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::Each;
using ::testing::FloatEq;
using Vector = std::vector<float>;

constexpr int64_t kRows = 15;
constexpr int64_t kSize = kRows * 7;

Layout LayoutOf(proto::Tensor::Role role) {
  proto::Layout tensors;
  proto::Tensor& tensor = *tensors.add_tensors();
  tensor.set_name("only");
  tensor.set_role(role);
  tensor.set_momentum(0.25);
  if (role != proto::Tensor::COUNTER) {
    for (const int64_t extent : {kRows, kSize / kRows}) tensor.add_shape(extent);
  }
  tensor.set_whole(true);
  return Must(Layout::Pack(tensors));
}

proto::Optimizer Settings(int kind) {
  proto::Optimizer settings;
  settings.set_kind(static_cast<proto::Optimizer::Kind>(kind));
  settings.set_lr(0.1);
  settings.set_weight_decay(0.01);
  settings.set_momentum(0.9);
  settings.set_nesterov(true);
  settings.add_betas(0.9);
  settings.add_betas(0.999);
  settings.set_eps(1e-8);
  settings.set_alpha(0.99);
  settings.set_catch_up(true);
  settings.set_amsgrad(true);
  settings.set_centered(true);
  settings.set_dampening(0.1);
  settings.set_rho(0.9);
  settings.set_momentum_decay(0.004);
  settings.set_lambd(0.1);
  for (const double eta : {0.5, 1.2}) settings.add_etas(eta);
  for (const double size : {1e-6, 50.0}) settings.add_step_sizes(size);
  settings.set_beta2_decay(-0.8);
  settings.set_eps2(1e-3);
  settings.set_d(1);
  for (const double each : {3.4445, -4.775, 2.0315}) settings.add_ns_coefficients(each);
  settings.set_ns_steps(5);
  return settings;
}

// One tensor through its steps. That the formulas are PyTorch's is tested against PyTorch.
class Trainee {
 public:
  explicit Trainee(int kind, proto::Tensor::Role role = proto::Tensor::PARAMETER)
      : layout_(LayoutOf(role)),
        settings_(Must(OptimizerSettings::Resolve(Settings(kind), {}, /*ema_decay=*/0.75))),
        optimizer_(layout_, ChunkId(0), settings_),
        weights_(layout_.RangeOf(0).size()) {}

  absl::Status Step(const Vector& left, const Vector& right = {}, int64_t absent = 0) {
    Totals totals{.examples = 4, .weight = 3, .absent = {{0, absent}}};
    totals.nonfinite = skips;
    const Vector before = weights_;
    return optimizer_.Apply({left.data(), right.empty() ? nullptr : right.data(), totals},
                            before.data(), weights_.data(), {.lateness = lateness});
  }
  const Vector& weights() const { return weights_; }
  ChunkOptimizer& optimizer() { return optimizer_; }
  Vector Average() { return Read(optimizer_.Average()); }
  Vector Read(const Floats& floats) const { return {floats.get(), floats.get() + weights_.size()}; }
  void StartFrom(Vector weights) { weights_ = std::move(weights); }

  int64_t lateness = 0;
  bool skips = false;

 private:
  Layout layout_;
  OptimizerSettings settings_;
  ChunkOptimizer optimizer_;
  Vector weights_;
};

// Some values are so small that their squares are denormal.
Vector Gradient(int64_t key) {
  const Random random(1, Random::Purpose::kInit, {key});
  Vector gradient(kSize);
  for (int64_t i = 0; i < kSize; ++i) {
    gradient[i] = (random.Uniform(i) - 0.5F) * (i % 7 == 0 ? 1e-19F : 1);
  }
  return gradient;
}

class EachOptimizer : public ::testing::TestWithParam<int> {};
// Every kind that the schema has.
INSTANTIATE_TEST_SUITE_P(, EachOptimizer, ::testing::Range<int>(1, proto::Optimizer::Kind_MAX + 1));

TEST_P(EachOptimizer, GivesTheSameBitsOnEveryInstructionSet) {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  ASSERT_GT(targets.size(), 1);
  std::vector<Vector> results;
  for (const int64_t target : targets) {
    hwy::SetSupportedTargetsForTest(target);
    Trainee trainee(GetParam());
    for (int step = 0; step < 20; ++step) {
      trainee.lateness = step % 3;
      ASSERT_TRUE(trainee.Step(Gradient(step), Gradient(-step)).ok());
    }
    results.push_back(trainee.weights());
    std::ranges::copy(trainee.Average(), std::back_inserter(results.back()));
  }
  hwy::SetSupportedTargetsForTest(0);
  EXPECT_THAT(results, Each(SameBitsAs(results[0])));
}

TEST_P(EachOptimizer, FusingTheLastSumChangesNoBit) {
  Trainee fused(GetParam());
  Trainee apart(GetParam());
  for (int step = 1; step < 5; ++step) {
    Vector sum = Gradient(step);
    const Vector right = Gradient(-step);
    ASSERT_TRUE(fused.Step(sum, right).ok());
    for (int64_t i = 0; i < kSize; ++i) sum[i] += right[i];
    ASSERT_TRUE(apart.Step(sum).ok());
  }
  EXPECT_THAT(fused.weights(), SameBitsAs(apart.weights()));
}

TEST_P(EachOptimizer, AnAbsentTensorKeepsItsWeightsAndItsState) {
  Trainee steady(GetParam());
  Trainee skipping(GetParam());
  for (int step = 0; step < 3; ++step) {
    ASSERT_TRUE(steady.Step(Gradient(step)).ok());
    ASSERT_TRUE(skipping.Step(Gradient(step)).ok());
    ASSERT_TRUE(skipping.Step(Vector(kSize, -0.0F), {}, /*absent=*/4).ok());
  }
  EXPECT_THAT(steady.weights(), SameBitsAs(skipping.weights()));
}

TEST_P(EachOptimizer, AGradientThatIsNotFiniteNamesItsTensor) {
  for (const int64_t at : {int64_t{0}, kSize - 1}) {
    Vector gradient = Gradient(0);
    gradient[at] = std::numeric_limits<float>::infinity();
    EXPECT_THAT(Trainee(GetParam()).Step(gradient).message(), Mentions("'only'"));
  }
}

TEST_P(EachOptimizer, GoesOnFromASnapshotAsIfUnbroken) {
  Trainee unbroken(GetParam());
  Trainee resumed(GetParam());
  for (int step = 0; step < 3; ++step) ASSERT_TRUE(unbroken.Step(Gradient(step)).ok());
  const OptimizerState saved = unbroken.optimizer().Snapshot();
  resumed.StartFrom(unbroken.weights());
  for (int step = 3; step < 6; ++step) ASSERT_TRUE(unbroken.Step(Gradient(step)).ok());
  ASSERT_TRUE(resumed.optimizer().Restore(saved).ok());
  for (int step = 3; step < 6; ++step) ASSERT_TRUE(resumed.Step(Gradient(step)).ok());
  EXPECT_THAT(resumed.weights(), SameBitsAs(unbroken.weights()));
  EXPECT_THAT(resumed.Average(), SameBitsAs(unbroken.Average()));
}

TEST(Ema, StartsAtTheFirstWeightsAndFollowsAllStepsButTheSkipped) {
  Trainee trainee(proto::Optimizer::ADAMW);
  Vector want = Gradient(9);
  trainee.StartFrom(want);
  EXPECT_EQ(trainee.optimizer().Average(), nullptr);
  std::vector<std::pair<Floats, Vector>> handed_out;
  for (int step = 0; step < 6; ++step) {
    trainee.skips = step == 0 || step == 4;
    ASSERT_TRUE(trainee.Step(Gradient(step), {}, /*absent=*/step == 2 ? 4 : 0).ok());
    for (int64_t i = 0; i < kSize && !trainee.skips; ++i)
      want[i] += 0.25F * (trainee.weights()[i] - want[i]);
    handed_out.emplace_back(trainee.optimizer().Average(), want);
  }
  for (const auto& [average, then] : handed_out)
    EXPECT_THAT(trainee.Read(average), SameBitsAs(then));
}

TEST(Ema, CopiesACounter) {
  Trainee trainee(proto::Optimizer::SGD, proto::Tensor::COUNTER);
  for (int step = 0; step < 3; ++step) ASSERT_TRUE(trainee.Step(Vector(2)).ok());
  EXPECT_THAT(trainee.Average(), SameBitsAs(trainee.weights()));
}

TEST(Ema, ComesBackFromAStatisticThatStartsAtInfinity) {
  Trainee trainee(proto::Optimizer::SGD, proto::Tensor::STATISTIC);
  trainee.StartFrom(Vector(kSize, std::numeric_limits<float>::infinity()));
  ASSERT_TRUE(trainee.Step(Vector(kSize), {}, /*absent=*/4).ok());
  trainee.StartFrom(Vector(kSize, 2));
  ASSERT_TRUE(trainee.Step(Vector(kSize), {}, /*absent=*/4).ok());
  EXPECT_THAT(trainee.Average(), Each(2));
}

TEST(Optimizer, AStatisticAveragesOverTheExamplesThatHadIt) {
  Trainee trainee(proto::Optimizer::ADAMW, proto::Tensor::STATISTIC);
  ASSERT_TRUE(trainee.Step(Vector(kSize, 3 * 8), Vector(kSize, -0.0F), /*absent=*/1).ok());
  EXPECT_THAT(trainee.weights(), Each(FloatEq(0.25 * 8)));
}

TEST(Optimizer, ACounterCountsTheStepsThatHadIt) {
  Trainee trainee(proto::Optimizer::ADAMW, proto::Tensor::COUNTER);
  for (const int64_t absent : {0, 4, 1}) ASSERT_TRUE(trainee.Step(Vector(2), {}, absent).ok());
  int64_t count = 0;
  std::memcpy(&count, trainee.weights().data(), sizeof count);
  EXPECT_EQ(count, 2);
}

}  // namespace
}  // namespace tally
