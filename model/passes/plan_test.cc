#include "model/passes/plan.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "model/builder.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

GraphPlan PlanOf(const proto::Job& job, CompileOptions options = {.training_sizes = {1}}) {
  options.recompute = job.recompute();
  return {Must(BuildGraph(job)),
          options,
          {[](const GraphNode& /*node*/) { return false; },
           [](const auto&... /*unused*/) { return 4; }}};
}

int64_t BackwardPasses(const GraphPlan& plan) {
  return std::ranges::count(plan.training.bands[0].backward, true,
                            &Program::Instruction::is_backward);
}

std::string Repeated(std::string_view layers, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) absl::StrAppend(&all, i == 0 ? "" : ", ", layers);
  return all;
}

proto::Job Gpt(std::string_view name, int context, int depth, bool recompute = false,
               int vocabulary = 256) {
  return SampleJob(
      {absl::StrCat("model={preset: {name: ", name, ", width: 64, heads: 8, depth: ", depth,
                    ", context: ", context, ", vocabulary: ", vocabulary, "}}"),
       "data={train: {text: a.txt}}", recompute ? "recompute=true" : "recompute=false"});
}

TEST(Plan, AnOpWorksInPlaceUnlessBackwardNeedsItsInput) {
  const GraphPlan plan = PlanOf(JobWithModel("[4]", "linear: {features: 8}, leaky_relu, dropout"));
  const auto buffer_of = [&](int call) {
    return plan.training.arrays[plan.training.calls[call].y[0]].buffer;
  };
  EXPECT_EQ(buffer_of(2), buffer_of(1));
  EXPECT_NE(buffer_of(3), buffer_of(2));
}

TEST(Plan, NothingBeforeTheFirstTrainedTensorGoesBackward) {
  EXPECT_EQ(BackwardPasses(PlanOf(JobWithModel("[4]", "tanh, linear: {features: 8}"))), 1);
  EXPECT_EQ(BackwardPasses(PlanOf(SampleJob())), 2);
  EXPECT_EQ(BackwardPasses(PlanOf(SampleJob({"model.freeze=0"}))), 1);
}

TEST(Plan, AChainKeepsOneValueForEachLayerInTrainingAndTwoInAllInEvaluation) {
  const proto::Job job = JobWithModel("[8]", Repeated("linear: {features: 8}, relu", 20));
  constexpr int64_t kValue = 8 * sizeof(float);
  EXPECT_EQ(PlanOf(job).bytes(), (21 + 2) * kValue);  // And two gradients.
  EXPECT_EQ(PlanOf(job, {.evaluation_sizes = {1}}).bytes(), 2 * kValue);
}

TEST(Plan, ActivationsAreLinearInTheContextAndDoNotFollowTheVocabulary) {
  for (const char* name : {"gpt2", "llama"}) {
    const int64_t bytes = PlanOf(Gpt(name, 512, 2)).bytes();
    EXPECT_EQ(PlanOf(Gpt(name, 1024, 2)).bytes(), 2 * bytes);
    EXPECT_EQ(PlanOf(Gpt(name, 512, 2, false, 50'000)).bytes(), bytes);
  }
}

TEST(Plan, RecomputationKeepsASmallShareOfADeepModel) {
  for (const char* name : {"gpt2", "llama"})
    EXPECT_LT(PlanOf(Gpt(name, 64, 12, true)).bytes(), PlanOf(Gpt(name, 64, 12)).bytes() / 4);
  const std::string resnet = "model={input: [3, 64, 64], preset: {name: resnet50}}";
  EXPECT_LT(PlanOf(SampleJob({resnet, "recompute=true"})).bytes(),
            PlanOf(SampleJob({resnet})).bytes() / 2);
}

}  // namespace
}  // namespace tally
