#include "model/passes/fusion.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "model/builder.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

// Without the input, which is value 0, and the loss.
std::vector<std::string> Fused(const std::string& layers) {
  const Graph graph = Fuse(Must(BuildGraph(JobWithModel("[4]", layers))));
  std::vector<std::string> ops;
  for (const GraphNode& node : absl::MakeSpan(graph.nodes).subspan(1, graph.nodes.size() - 2)) {
    ops.push_back(absl::StrCat(node.message.kind(), "(", absl::StrJoin(node.inputs, ","), ")",
                               node.message.then_applies()));
  }
  return ops;
}

TEST(Fuse, ABlocksLastNormTakesInTheShortcutAndTheRelu) {
  EXPECT_THAT(Fused("residual: {layers: [linear: {features: 3}, relu, batch_norm], "
                    "shortcut: [linear: {features: 3}, batch_norm]}, relu"),
              ElementsAre("linear(0)relu", "linear(0)", "batch_norm(2)", "batch_norm(1,3)relu"));
}

TEST(Fuse, ALinearLayerTakesInAnyFunctionOrAnAddition) {
  // The GELU's input is a value too.
  EXPECT_THAT(
      Fused("residual: {layers: [linear: {features: 9}, gelu, linear: {features: 4}]}, tanh"),
      ElementsAre("linear(0)gelu", "linear(1,0)", "tanh(3)"));
}

TEST(Fuse, MovesNoLinearLayerPastAShortcut) {
  EXPECT_THAT(Fused("residual: {layers: [linear: {features: 4}], shortcut: [tanh]}"),
              ElementsAre("linear(0)", "tanh(0)", "residual(1,2)"));
}

TEST(Fuse, DropsASecondRelu) {
  EXPECT_THAT(Fused("batch_norm, relu, relu"), ElementsAre("batch_norm(0)relu"));
}

TEST(Fuse, LeavesAValueThatSomethingElseReads) {
  EXPECT_THAT(Fused("batch_norm, residual: {layers: [relu]}"),
              ElementsAre("batch_norm(0)", "relu(1)", "residual(2,1)"));
}

TEST(Fuse, LeavesALeakyReluAndAnAdditionAfterTheRelu) {
  EXPECT_THAT(Fused("residual: {layers: [batch_norm, relu]}, batch_norm, leaky_relu"),
              ElementsAre("batch_norm(0)relu", "residual(1,0)", "batch_norm(2)", "leaky_relu(3)"));
}

}  // namespace
}  // namespace tally
