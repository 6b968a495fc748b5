#include "model/passes/bands.h"

#include "model/builder.h"
#include "model/passes/fusion.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

// Its layers have 64 x 64, 64 x 64, 64 x 256 and 256 x 1 weights.
Graph FourLayers() {
  return Must(BuildGraph(JobWithModel(
      "[64]",
      "linear: {features: 64, bias: false}, relu, linear: {features: 64, bias: false}, relu, "
      "linear: {features: 256, bias: false}, relu, linear: {features: 1, bias: false}",
      {"loss=mse"})));
}

TEST(Bands, AreWholeLayersAndLeaveNoSmallOneButTheFirst) {
  EXPECT_THAT(
      CutIntoBands(FourLayers(), 1),
      ElementsAre(FieldsAre(Range{0, 3}, Range{0, 4096}), FieldsAre(Range{3, 5}, Range{4096, 8192}),
                  FieldsAre(Range{5, 9}, Range{8192, 24832})));
  EXPECT_THAT(CutIntoBands(FourLayers(), 5000),
              ElementsAre(FieldsAre(Range{0, 5}, Range{0, 8192}),
                          FieldsAre(Range{5, 9}, Range{8192, 24832})));
}

TEST(Bands, AreNotCutAtANormThatFusionHasMovedPastItsShortcut) {
  const Graph graph =
      Fuse(Must(BuildGraph(JobWithModel("[4]",
                                        "residual: {layers: [linear: {features: 4}, batch_norm], "
                                        "shortcut: [linear: {features: 4}]}"))));
  ASSERT_TRUE(graph.nodes[3].Is("batch_norm"));
  for (const Band& band : CutIntoBands(graph, 1)) EXPECT_NE(band.nodes.lo, 3);
}

TEST(Bands, ATiedHeadLeavesItsTableInTheFirst) {
  const Graph graph = Must(BuildGraph(SampleJob(
      {"model={preset: {name: gpt2, vocabulary: 9, context: 4, width: 64, heads: 1, depth: 2}}",
       "data={train: {text: a.txt}}"})));
  const std::vector<Band> bands = CutIntoBands(graph, 1);
  EXPECT_GT(bands.size(), 3);
  EXPECT_TRUE(bands[0].floats.Contains(graph.layout.RangeOf(graph.loss().tensors.at("weight"))));
}

TEST(Bands, ASmallModelIsOne) {
  for (const int64_t least : {0, 30'000}) {
    EXPECT_THAT(CutIntoBands(FourLayers(), least),
                ElementsAre(FieldsAre(Range{0, 9}, Range{0, 24832})));
  }
}

}  // namespace
}  // namespace tally
