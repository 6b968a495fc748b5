#include "job/sweep.h"

#include <cstdint>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "job/job_file.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

std::vector<proto::Variant> VariantsOf(const std::string& sweep) {
  proto::Job job = SampleJob({"sweep=" + sweep});
  return Must(ResolveSweep(job));
}

std::vector<std::string> NamesOf(const std::string& sweep) {
  std::vector<std::string> names;
  for (const proto::Variant& variant : VariantsOf(sweep)) names.push_back(variant.name());
  return names;
}

std::string ErrorOf(const std::string& sweep) {
  return InputErrorOf(
      JobFile::Load(WriteTestFile("job.yaml", absl::StrCat(kSampleJob, "sweep: ", sweep))));
}

TEST(Sweep, ALongValueInEveryVariantIsRefusedBySize) {
  const std::string pattern(2 << 20, 'x');
  EXPECT_THAT(
      ErrorOf(absl::StrCat("{random: {count: 1000, ranges: {model.freeze: [", pattern, "]}}}")),
      Mentions("job.yaml:14", "limit of 64"));
}

TEST(Sweep, AGridHasEveryCombinationUnderANameThatShowsIt) {
  EXPECT_THAT(NamesOf("{grid: {optimizer.lr: [0.1, 1e-3], seed: [1, 2]}}"),
              ElementsAre("lr-0.1_seed-1", "lr-0.1_seed-2", "lr-1e-3_seed-1", "lr-1e-3_seed-2"));
  EXPECT_THAT(NamesOf("{grid: {optimizer: [{kind: sgd}, {kind: adam}]}}"),
              ElementsAre("optimizer-1", "optimizer-2"));
  EXPECT_THAT(NamesOf("{grid: {seed: [1, 1]}}"), ElementsAre("v1", "v2"));
}

TEST(Sweep, EachVariantGetsTheDefaultsOfItsOwnOptimizerAndTheSweepsDataSeed) {
  const auto variants = VariantsOf("{grid: {optimizer.kind: [adamw, rmsprop], seed: [7]}}");
  EXPECT_EQ(variants[0].job().optimizer().lr(), 0.001);
  EXPECT_EQ(variants[1].job().optimizer().lr(), 0.01);
  EXPECT_TRUE(variants[1].job().optimizer().betas().empty());
  EXPECT_EQ(variants[1].job().seed(), 7);
  EXPECT_EQ(variants[1].job().data().seed(), 1);
}

TEST(Sweep, RandomVariantsFillTheirRangesAndRepeat) {
  const std::string sweep =
      R"({random: {count: 200, ranges: {optimizer.lr: {log_uniform: [1e-4, 1]},
      optimizer.weight_decay: {uniform: [0.5, 1]}, seed: {whole: [3, 5]}, optimizer.kind: [sgd, adam]}}})";
  const auto variants = VariantsOf(sweep);
  std::set<std::pair<uint64_t, int>> pairs;
  int small_rates = 0;
  for (const proto::Variant& variant : variants) {
    const proto::Optimizer& optimizer = variant.job().optimizer();
    EXPECT_TRUE(optimizer.lr() >= 1e-4 && optimizer.lr() <= 1);
    EXPECT_TRUE(optimizer.weight_decay() >= 0.5 && optimizer.weight_decay() <= 1);
    small_rates += optimizer.lr() < 1e-2 ? 1 : 0;
    pairs.emplace(variant.job().seed(), optimizer.kind());
  }
  EXPECT_NEAR(small_rates, 100, 25);
  EXPECT_EQ(pairs.size(), 6);
  EXPECT_EQ(variants.back().settings(), VariantsOf(sweep).back().settings());
}

TEST(Sweep, ItsPrintedJobLoadsAsTheSame) {
  const proto::Job job = SampleJob(
      {R"(sweep={variants: [{name: a, set: {model.freeze: ["*.bias"], optimizer: {kind: sgd}}}, {name: b}]})"});
  EXPECT_THAT(JobDifferences(
                  job, Must(JobFile::Load(WriteTestFile("other/job.yaml", PrintYaml(job)))).job()),
              ElementsAre());
}

TEST(Sweep, WhatItCannotDoIsRefusedWithTheReasonAndTheLine) {
  EXPECT_THAT(ErrorOf("{grid: {batch.global: [8, 16]}}"),
              Mentions("job.yaml:14", "'batch.global' cannot vary", "share one pass"));
  for (const char* key : {"epochs", "data.shuffle", "tf32", "patience", "sweep"}) {
    EXPECT_THAT(ErrorOf(absl::StrCat("{grid: {", key, ": [1]}}")), Mentions("cannot vary"));
  }
  EXPECT_THAT(ErrorOf("{grid: {model.input: [4, 5]}}"), Mentions("the same 'model.input'"));
  EXPECT_THAT(ErrorOf("{grid: {optimizer.lr: 0.1}}"), Mentions("needs a list"));
  EXPECT_THAT(ErrorOf("{grid: {optimizer.rl: [0.1]}}"),
              Mentions("variant rl-0.1", "unknown key 'rl'"));
  EXPECT_THAT(ErrorOf("{grid: {optimizer.lr: [-1]}}"), Mentions("variant lr--1", "negative"));
  EXPECT_THAT(ErrorOf("{grid: {seed: [1], seed: [2]}}"), Mentions("twice"));
  EXPECT_THAT(ErrorOf("{grid: {seed: &a [*a]}}"), Mentions("too deep"));
  EXPECT_THAT(ErrorOf("{}"), Mentions("exactly one"));
  EXPECT_THAT(ErrorOf("{variants: [name: ../up]}"), Mentions("names a folder"));
  EXPECT_THAT(ErrorOf("{variants: [name: a, name: A]}"), Mentions("another variant"));
  EXPECT_THAT(ErrorOf("{random: {count: 2, ranges: {seed: {whole: [5, 1]}}}}"),
              Mentions("[least, most]"));
  EXPECT_THAT(ErrorOf("{random: {count: 1000000000, ranges: {seed: [1]}}}"),
              Mentions("at most 1000"));
  EXPECT_THAT(ErrorOf("{grid: {seed: [1, 2]}, halving: {}}"), Mentions("needs evaluation"));
}

}  // namespace
}  // namespace tally
