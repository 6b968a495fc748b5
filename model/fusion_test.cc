#include "model/fusion.h"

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

std::vector<std::string> Fused(const std::string& layers,
                               FusionOptions options = {.additions = true}) {
  std::vector<std::string> ops;
  for (const Graph::Value& value :
       Fuse(Must(BuildGraph(JobWithModel("[4]", layers))), options).values) {
    ops.push_back(absl::StrCat(value.kind, "(", absl::StrJoin(value.inputs, ","), ")",
                               value.then_relu ? " relu" : ""));
  }
  return ops;
}

TEST(Fuse, ABlocksLastNormTakesInTheShortcutAndTheRelu) {
  EXPECT_THAT(Fused("residual: {layers: [linear: {features: 3}, relu, batch_norm], "
                    "shortcut: [linear: {features: 3}, batch_norm]}, relu"),
              ElementsAre("input()", "linear(0) relu", "linear(0)", "batch_norm(2)",
                          "batch_norm(1,3) relu"));
}

TEST(Fuse, TakesInAnAdditionOnlyIfAsked) {
  EXPECT_THAT(Fused("residual: {layers: [batch_norm]}, relu", {}),
              ElementsAre("input()", "batch_norm(0)", "residual(1,0)", "relu(2)"));
}

TEST(Fuse, DropsASecondRelu) {
  EXPECT_THAT(Fused("batch_norm, relu, relu", {}), ElementsAre("input()", "batch_norm(0) relu"));
}

TEST(Fuse, LeavesAValueThatSomethingElseReads) {
  EXPECT_THAT(Fused("batch_norm, residual: {layers: [relu]}"),
              ElementsAre("input()", "batch_norm(0)", "relu(1)", "residual(2,1)"));
}

TEST(Fuse, LeavesALeakyReluAndAnAdditionAfterTheRelu) {
  EXPECT_THAT(Fused("residual: {layers: [batch_norm, relu]}, batch_norm, leaky_relu"),
              ElementsAre("input()", "batch_norm(0) relu", "residual(1,0)", "batch_norm(2)",
                          "leaky_relu(3)"));
}

}  // namespace
}  // namespace tally
