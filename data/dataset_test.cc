#include "data/dataset.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/arrays.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::Pointwise;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

void WriteFloats(const std::string& name, std::string_view shape,
                 const std::vector<float>& values) {
  WriteTestFile(name, Npy("<f4", shape, RawBytes(values)));
}

// Of three examples with four features.
std::string ErrorOfTargets(const std::string& loss, int64_t outputs, std::string_view shape,
                           const std::vector<float>& targets) {
  WriteFloats("x.npy", "(3, 4)", std::vector<float>(12));
  WriteFloats("y.npy", shape, targets);
  return InputErrorOf(Dataset::Open(SampleJob({"loss=" + loss}), outputs));
}

TEST(Dataset, ScalesBytesNormalisesEachChannelAndPutsChannelsLast) {
  WriteTestFile("x.npy", Npy("|u1", "(1, 2, 1, 2)", RawBytes<uint8_t>({0, 255, 51, 102})));
  WriteFloats("y.npy", "(1,)", {2});
  const proto::Job job =
      SampleJob({"model.input=[2, 1, 2]", "data.normalize={mean: [0.5, 0], std: [0.5, 2]}"});
  Batch batch;
  ASSERT_TRUE(Must(Dataset::Open(job, 3)).LoadTraining(0, {0, 1}, batch).ok());
  EXPECT_THAT(batch.inputs, Pointwise(FloatEq(), {-1.0F, 0.1F, 1.0F, 0.2F}));
  EXPECT_THAT(batch.labels, ElementsAre(2));
}

TEST(Dataset, ShufflesEachEpochAnewAndKeepsTargetsWithTheirInputs) {
  std::vector<float> numbers(103);
  std::iota(numbers.begin(), numbers.end(), 0);
  WriteFloats("x.npy", "(103,)", numbers);
  WriteFloats("y.npy", "(103, 1)", numbers);
  const Dataset data = Must(Dataset::Open(SampleJob({"model.input=1", "loss=mse"}), 1));
  Batch first;
  Batch second;
  ASSERT_TRUE(data.LoadTraining(0, {0, 103}, first).ok());
  ASSERT_TRUE(data.LoadTraining(1, {0, 103}, second).ok());
  EXPECT_EQ(first.inputs, first.values);
  EXPECT_NE(first.inputs, second.inputs);
  EXPECT_THAT(first.inputs, ::testing::UnorderedElementsAreArray(numbers));
}

TEST(Dataset, AWrongTargetNamesItsExample) {
  EXPECT_THAT(ErrorOfTargets("cross_entropy", 3, "(3,)", {0, 2, 3}),
              Mentions("data.train.targets", "example 2 ", "label 3", "0 to 2"));
  EXPECT_THAT(ErrorOfTargets("cross_entropy", 3, "(3,)", {0, -1, 1}),
              Mentions("example 1 ", "label -1"));
  EXPECT_THAT(ErrorOfTargets("cross_entropy", 3, "(3,)", {0.5, 1, 1}),
              Mentions("example 0 ", "label 0.5"));
  EXPECT_THAT(ErrorOfTargets("binary_cross_entropy", 1, "(3,)", {0, 1, 2}),
              Mentions("example 2 ", "from 0 to 1"));
  EXPECT_THAT(ErrorOfTargets("mse", 1, "(3,)", {0, kNan, 2}), Mentions("example 1 ", "nan"));
}

TEST(Dataset, AShapeMismatchNamesBothShapes) {
  EXPECT_THAT(ErrorOfTargets("mse", 5, "(3, 2)", std::vector<float>(6)), Mentions("[2]", "[5]"));
  EXPECT_THAT(ErrorOfTargets("cross_entropy", 2, "(3, 2)", std::vector<float>(6)),
              Mentions("argmax"));
  EXPECT_THAT(ErrorOfTargets("mse", 1, "(2,)", {0, 0}), Mentions("2 targets", "3 examples"));
  EXPECT_THAT(InputErrorOf(Dataset::Open(SampleJob({"model.input=5"}), 3)),
              Mentions("data.train.inputs", "[4]", "[5]"));
}

TEST(Dataset, TheShapeTellsWhereTheChannelsAreUnlessItFitsBothWays) {
  WriteFloats("y.npy", "(1,)", {0});
  const auto load = [](std::string_view shape, const std::vector<std::string>& assignments) {
    WriteFloats("x.npy", shape, {0, 1, 2, 3, 4, 5, 6, 7});
    Batch batch;
    CHECK_OK(Must(Dataset::Open(SampleJob(assignments), 3)).LoadTraining(0, {0, 1}, batch));
    return batch.inputs;
  };
  const auto as_stored = ElementsAre(0, 1, 2, 3, 4, 5, 6, 7);
  EXPECT_THAT(load("(1, 1, 4, 2)", {"model.input=[2, 1, 4]"}), as_stored);
  EXPECT_THAT(load("(1, 2, 2, 2)", {"model.input=[2, 2, 2]"}), ElementsAre(0, 4, 1, 5, 2, 6, 3, 7));
  EXPECT_THAT(load("(1, 2, 2, 2)", {"model.input=[2, 2, 2]", "data.channels_last=true"}),
              as_stored);
  EXPECT_THAT(InputErrorOf(Dataset::Open(SampleJob({"model.input=[1, 2, 4]"}), 3)),
              Mentions("[2, 2, 2]", "[1, 2, 4]"));
}

TEST(Dataset, AHeldOutFractionIsTheSameForEverySeedAndNeverTrainedOn) {
  std::vector<float> numbers(50);
  std::iota(numbers.begin(), numbers.end(), 0);
  WriteFloats("x.npy", "(50,)", numbers);
  WriteFloats("y.npy", "(50,)", numbers);
  std::set<std::vector<float>> held_out;
  for (const char* seed : {"seed=1", "seed=2"}) {
    const Dataset data = Must(Dataset::Open(
        SampleJob({"model.input=1", "loss=mse", "data.eval={fraction: 0.2}", seed}), 1));
    ASSERT_EQ(data.eval_size(), 10);
    Batch train;
    Batch eval;
    ASSERT_TRUE(data.LoadTraining(0, {0, data.train_size()}, train).ok() &&
                data.LoadEvaluation({0, 10}, eval).ok());
    held_out.insert(eval.inputs);
    train.inputs.insert(train.inputs.end(), eval.inputs.begin(), eval.inputs.end());
    EXPECT_THAT(train.inputs, ::testing::UnorderedElementsAreArray(numbers));
  }
  EXPECT_EQ(held_out.size(), 1);
}

TEST(Dataset, AugmentationFollowsTheExampleAndTheEpochAndSparesEvaluation) {
  WriteFloats("x.npy", "(4, 1, 1, 1)", {1, 1, 1, 1});
  WriteFloats("y.npy", "(4,)", {0, 0, 0, 0});
  const Dataset data =
      Must(Dataset::Open(SampleJob({"model.input=[1, 1, 1]", "data.shuffle=false",
                                    "data.eval={inputs: x.npy, targets: y.npy}",
                                    "data.augment={color_jitter: {brightness: 0.5}}"}),
                         3));
  const auto load = [&](int64_t epoch, Range positions) {
    Batch batch;
    CHECK_OK(data.LoadTraining(epoch, positions, batch));
    return batch.inputs;
  };
  EXPECT_NE(load(0, {0, 1}), load(0, {1, 2}));
  EXPECT_NE(load(0, {0, 1}), load(1, {0, 1}));
  EXPECT_EQ(load(0, {0, 4})[2], load(0, {2, 3})[0]);
  Batch eval;
  ASSERT_TRUE(data.LoadEvaluation({0, 4}, eval).ok());
  EXPECT_THAT(eval.inputs, ElementsAre(1, 1, 1, 1));
}

Batch Training(const Dataset& data, int64_t epoch, Range positions) {
  Batch batch;
  CHECK_OK(data.LoadTraining(epoch, positions, batch));
  return batch;
}

// Example i has the input i. The first ten of 1,000 are of class `rare`, and the others of class 0.
void WriteLopsided(float rare) {
  std::vector<float> numbers(1000);
  std::iota(numbers.begin(), numbers.end(), 0);
  WriteFloats("x.npy", "(1000,)", numbers);
  for (float& number : numbers) number = number < 10 ? rare : 0;
  WriteFloats("y.npy", "(1000,)", numbers);
}

TEST(Dataset, BalancedClassesAreEquallyLikelyAndLeaveHeldOutExamplesOut) {
  for (const auto& [loss, outputs] : {std::pair("cross_entropy", 4), {"binary_cross_entropy", 1}}) {
    WriteLopsided(outputs == 1 ? 1 : 3);
    const Dataset data =
        Must(Dataset::Open(SampleJob({"model.input=1", std::string("loss=") + loss,
                                      "data.balance=classes", "data.eval={fraction: 0.2}"}),
                           outputs));
    const std::vector<float> drawn = Training(data, 0, {0, 800}).inputs;
    EXPECT_NEAR(std::ranges::count_if(drawn, [](float input) { return input < 10; }), 400, 50);
    EXPECT_GT(std::set(drawn.begin(), drawn.end()).size(), 250);
    EXPECT_NE(Training(data, 1, {0, 800}).inputs, drawn);
    EXPECT_THAT(Training(data, 0, {70, 72}).inputs, ElementsAre(drawn[70], drawn[71]));
    Batch eval;
    ASSERT_TRUE(data.LoadEvaluation({0, 200}, eval).ok());
    EXPECT_EQ(std::ranges::find_first_of(drawn, eval.inputs), drawn.end());
  }
}

TEST(Dataset, TargetsThatAreNoClassesCannotBeBalanced) {
  const proto::Job job =
      SampleJob({"model.input=1", "loss=binary_cross_entropy", "data.balance=classes"});
  WriteLopsided(0.25);
  EXPECT_THAT(InputErrorOf(Dataset::Open(job, 1)), Mentions("data.balance", "target 0.25"));
  WriteFloats("y.npy", "(1000, 2)", std::vector<float>(2000));
  EXPECT_THAT(InputErrorOf(Dataset::Open(job, 2)), Mentions("data.balance", "2 targets"));
}

TEST(Dataset, AnExampleThatIsDrawnAgainIsAugmentedAnew) {
  WriteFloats("x.npy", "(20,)", std::vector<float>(20, 1));
  WriteFloats("y.npy", "(20,)", std::vector<float>(20));
  const proto::Job job = SampleJob({"model.input=[1, 1, 1]", "data.balance=classes",
                                    "data.augment={color_jitter: {brightness: 0.5}}"});
  const std::vector<float> drawn = Training(Must(Dataset::Open(job, 3)), 0, {0, 20}).inputs;
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 20);
}

TEST(Dataset, MixupKeepsTargetsWithTheirInputsInAnySliceAndSparesEvaluation) {
  const std::vector<float> numbers = {0, 1, 2, 3, 4, 5};
  WriteFloats("x.npy", "(6,)", numbers);
  WriteFloats("y.npy", "(6,)", numbers);
  const Dataset data =
      Must(Dataset::Open(SampleJob({"model.input=1", "loss=mse", "data.augment=mixup",
                                    "data.eval={inputs: x.npy, targets: y.npy}"}),
                         1));
  Batch batch = Training(data, 0, {0, 6});
  EXPECT_EQ(batch.inputs, batch.values);
  EXPECT_EQ(std::ranges::find_first_of(batch.inputs, numbers), batch.inputs.end());
  EXPECT_THAT(Training(data, 0, {4, 5}).inputs, ElementsAre(batch.inputs[4]));
  EXPECT_NE(Training(data, 1, {0, 6}).inputs, batch.inputs);
  ASSERT_TRUE(data.LoadEvaluation({0, 6}, batch).ok());
  EXPECT_EQ(batch.inputs, numbers);
}

TEST(Dataset, AnInputThatIsNotFiniteNamesItsExample) {
  WriteFloats("x.npy", "(2, 4)", {0, 0, 0, 0, 0, kNan, 0, 0});
  WriteFloats("y.npy", "(2,)", {0, 0});
  Batch batch;
  EXPECT_THAT(InputErrorOf(Must(Dataset::Open(SampleJob(), 3)).LoadTraining(0, {0, 2}, batch)),
              Mentions("example 1 ", "NaN"));
}

std::string DigestOf(const std::string& inputs) {
  WriteTestFile("x.npy", inputs);
  WriteFloats("y.npy", "(2,)", {0, 1});
  return Must(Dataset::Open(SampleJob({"model.input=2"}), 3)).Digest();
}

TEST(Dataset, TheDigestFollowsTheValuesAsTheModelGetsThem) {
  const std::string floats = DigestOf(Npy("<f4", "(2, 2)", RawBytes<float>({1, 2, 3, 4})));
  EXPECT_EQ(DigestOf(Gzip(Npy("<f8", "(2, 2)", RawBytes<double>({1, 2, 3, 4})))), floats);
  EXPECT_EQ(DigestOf(Npy("<i2", "(2, 2)", RawBytes<int16_t>({1, 3, 2, 4}), /*fortran=*/true)),
            floats);
  EXPECT_NE(DigestOf(Npy("<f4", "(2, 2)", RawBytes<float>({1, 2, 3, 5}))), floats);
  const std::string bytes = DigestOf(Npy("|u1", "(2, 2)", "\1\2\3\4"));
  EXPECT_NE(bytes, floats);
  EXPECT_EQ(DigestOf(Idx(0x08, {2, 2}, "\1\2\3\4")), bytes);
}

void OverwriteLastByte(const Path& path, char byte) {
  std::fstream(path, std::ios::in | std::ios::out).seekp(-1, std::ios::end).put(byte);
}

TEST(Dataset, TheDigestOfAVeryLargeFileIsKeptUntilItChanges) {
  const Path path = WriteTestFile("x.npy", Npy("|u1", "(1024, 1048576)", ""));
  std::filesystem::resize_file(path, std::filesystem::file_size(path) + (1 << 30));
  WriteFloats("y.npy", "(1024,)", std::vector<float>(1024));
  const auto digest = [] {
    return Must(Dataset::Open(SampleJob({"model.input=1048576"}), 3)).Digest();
  };
  const std::string first = digest();
  EXPECT_FALSE(std::filesystem::is_empty(TestFolder() / "cache/digests"));
  EXPECT_EQ(digest(), first);
  OverwriteLastByte(path, 1);
  EXPECT_NE(digest(), first);
  std::filesystem::remove(path);
}

TEST(Dataset, LoadsOnFromAFileThatIsTouchedOrReplacedButNotFromOneThatIsWrittenOver) {
  const Path inputs = WriteTestFile("x.npy", Npy("|u1", "(1, 1)", "\xff"));
  const Path targets = WriteTestFile("y.npy", Npy("|u1", "(1,)", "\1"));
  const Dataset data = Must(Dataset::Open(SampleJob({"model.input=1"}), 3));
  const auto time = std::filesystem::last_write_time(targets) - std::chrono::hours(1);
  std::filesystem::last_write_time(targets, time);
  std::filesystem::rename(WriteTestFile("other.npy", Npy("|u1", "(1, 1)", "\1")), inputs);
  Batch batch;
  ASSERT_TRUE(data.LoadTraining(0, {0, 1}, batch).ok());
  EXPECT_THAT(batch.inputs, ElementsAre(1));

  OverwriteLastByte(targets, 2);
  std::filesystem::last_write_time(targets, time);
  EXPECT_THAT(data.LoadTraining(0, {0, 1}, batch).message(), Mentions("y.npy changed"));
}

}  // namespace
}  // namespace tally
