#include "model/metrics.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "model/slice_summary.h"

// tests/program/test_metrics.py compares the figures with those of scikit-learn.
namespace tally {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

proto::Job JobWith(const std::vector<std::string>& metrics) {
  proto::Job job;
  job.set_loss(proto::Job::CROSS_ENTROPY);
  job.mutable_metrics()->Assign(metrics.begin(), metrics.end());
  job.mutable_batch()->set_slice(32);
  return job;
}

std::string Summary(const proto::Job& job, const std::vector<float>& outputs) {
  return SummarizeSlice(job, {.size = 2, .labels = {0, 1}}, outputs);
}

bool Accepts(const proto::Job& job, const std::vector<std::string>& summaries) {
  proto::EvaluationResult result;
  return AddMetrics(job, {}, summaries, result).ok();
}

template <typename T>
std::string Overwritten(std::string bytes, size_t at, T value) {
  std::memcpy(&bytes[at], &value, sizeof(value));
  return bytes;
}

TEST(MetricsTest, RefusesAMalformedSummary) {
  const proto::Job job = JobWith({"auc", "confusion"});
  const std::string good = Summary(job, {1, 2, 3, 4, 5, 6});
  ASSERT_TRUE(Accepts(job, {good, good}));
  for (size_t size = 0; size < good.size(); ++size)
    EXPECT_FALSE(Accepts(job, {good.substr(0, size)})) << size;
  EXPECT_FALSE(Accepts(job, {good + "x"}));
  EXPECT_FALSE(Accepts(job, {good, Summary(job, {1, 2, 3, 4})}));
  EXPECT_FALSE(Accepts(job, {good, Summary(JobWith({"f1"}), {1, 2, 3, 4, 5, 6})}));
  for (const size_t at : {0, 8, 16}) EXPECT_FALSE(Accepts(job, {Overwritten(good, at, -1L)})) << at;
  EXPECT_FALSE(Accepts(job, {Overwritten(good, sizeof(SliceSummary::Form), 3)}));
  EXPECT_FALSE(Accepts(job, {Overwritten(good, good.size() - sizeof(float), kNan)}));
}

TEST(MetricsTest, OutputsThatAreNotFiniteMakeAValidSummary) {
  const proto::Job job = JobWith({"auc", "f1", "top2"});
  EXPECT_TRUE(Accepts(job, {Summary(job, {kNan, 1, 2, HUGE_VALF, -HUGE_VALF, 0})}));
}

TEST(MetricsTest, AmongEqualOutputsTheFirstIsPreferred) {
  const proto::Job job = JobWith({"top1", "top2"});
  proto::EvaluationResult result;
  ASSERT_TRUE(AddMetrics(job, {}, {Summary(job, {7, 7, 7, 7, 7, 7})}, result).ok());
  EXPECT_EQ(result.metrics().at("top1"), 0.5);
  EXPECT_EQ(result.metrics().at("top2"), 1);
}

TEST(MetricsTest, OnlyAucMakesASummaryGrowWithTheClasses) {
  const std::vector<float> many(2000);
  const proto::Job job = JobWith({"f1", "top5"});
  EXPECT_EQ(Summary(job, many).size(), Summary(job, {1, 2, 3, 4}).size());
  EXPECT_GT(Summary(JobWith({"auc"}), many).size(), many.size() * sizeof(float));
}

TEST(MetricsTest, RefusesSummariesThatWouldNotFit) {
  proto::Job job = JobWith({"f1"});
  EXPECT_TRUE(CheckMetrics(job, {50'000'000, 10, true}).ok());
  EXPECT_FALSE(CheckMetrics(job, {100'000'000, 10, true}).ok());
  job.mutable_batch()->set_slice(3'000'000);
  EXPECT_FALSE(CheckMetrics(job, {3'000'000, 10, true}).ok());
}

}  // namespace
}  // namespace tally
