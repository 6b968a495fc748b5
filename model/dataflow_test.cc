#include "model/dataflow.h"

#include <set>

#include "model/builder.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

Dataflow FlowOf(std::string_view layers) {
  return PlanDataflow(Must(BuildGraph(JobWithModel("[4]", layers))));
}

TEST(Dataflow, AnActivationWorksInPlaceUnlessBackwardNeedsItsInput) {
  const Dataflow flow = FlowOf("linear: {features: 8}, relu, dropout");
  EXPECT_EQ(flow.placements[2].value, flow.placements[1].value);
  EXPECT_NE(flow.placements[3].value, flow.placements[2].value);
}

TEST(Dataflow, NothingBeforeTheFirstParameterGetsAGradient) {
  const Dataflow flow = FlowOf("tanh, linear: {features: 8}");
  EXPECT_EQ(flow.placements[0].gradient, std::nullopt);
  EXPECT_EQ(flow.placements[1].gradient, std::nullopt);
  EXPECT_NE(flow.placements[2].gradient, std::nullopt);
}

TEST(Dataflow, AChainOfAnyLengthHasTwoGradientBuffers) {
  const Dataflow flow = FlowOf(
      "linear: {features: 8}, relu, linear: {features: 9}, batch_norm, linear: {features: 2}");
  std::set<std::optional<int>> buffers;
  for (size_t i = 1; i < flow.placements.size(); ++i) buffers.insert(flow.placements[i].gradient);
  EXPECT_EQ(buffers.size(), 2);
}

TEST(Dataflow, FrozenLayersAtTheStartHaveNoBackwardPass) {
  const Dataflow flow = PlanDataflow(Must(BuildGraph(SampleJob({"model.freeze=0"}))));
  EXPECT_EQ(flow.placements[1].gradient, std::nullopt);
  EXPECT_EQ(flow.placements[2].gradient, std::nullopt);
  EXPECT_EQ(flow.placements[3].to_inputs[0], std::nullopt);
}

TEST(Dataflow, ANormWritesItsInputsGradientInPlaceOnlyIfAsked) {
  const Graph graph = Must(BuildGraph(JobWithModel("[4]", "linear: {features: 3}, batch_norm")));
  for (const bool in_place : {false, true}) {
    const Dataflow::Placement norm = PlanDataflow(graph, in_place).placements[2];
    EXPECT_EQ(norm.to_inputs[0] == norm.gradient, in_place);
  }
}

}  // namespace
}  // namespace tally
