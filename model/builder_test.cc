#include "model/builder.h"

#include "common/base/errors.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

std::string ErrorOf(std::string_view input, std::string_view layers) {
  return InputErrorOf(BuildGraph(JobWithModel(input, layers)));
}

TEST(Graph, NamesAndShapesAreThoseOfTorchSequential) {
  const Graph graph = Must(BuildGraph(JobWithModel(
      "[3, 11, 9]",
      "conv: {channels: 4, kernel: 3, stride: 2, padding: 1, bias: false}, batch_norm, "
      "max_pool: {kernel: 2}, flatten, linear: {features: 5}")));
  std::vector<std::string> tensors;
  for (const proto::Tensor& tensor : graph.layout.proto().tensors()) {
    tensors.push_back(tensor.name() + ShapeText(tensor.shape()));
  }
  EXPECT_THAT(tensors, ElementsAre("0.weight[4, 3, 3, 3]", "1.weight[4]", "1.bias[4]",
                                   "1.running_mean[4]", "1.running_var[4]",
                                   "1.num_batches_tracked[]", "4.weight[5, 24]", "4.bias[5]"));
}

TEST(Graph, AShapeMismatchNamesTheLayerAndBothShapes) {
  EXPECT_THAT(ErrorOf("[2, 3, 4]", "relu, linear: {features: 1}"),
              Mentions("model.layers[1]", "[24]", "[2, 3, 4]", "flatten"));
  EXPECT_THAT(ErrorOf("[2, 3, 4]", "conv: {channels: 1, kernel: 5}, flatten"),
              Mentions("model.layers[0]", "[5, 5]", "[2, 3, 4]"));
  EXPECT_THAT(ErrorOf("[9]", "max_pool: {kernel: 2}"),
              Mentions("max_pool", "[channels, height, width]", "[9]"));
  EXPECT_THAT(ErrorOf("[1, 3, 3]", "conv: {channels: 2, kernel: 1}"),
              Mentions("the loss", "[2, 3, 3]"));
}

TEST(Graph, RefusesAModelWithNothingToTrainOrPastTheLimits) {
  EXPECT_THAT(ErrorOf("[4]", "relu"), Mentions("nothing to train"));
  EXPECT_THAT(ErrorOf("[1000000000, 1000000000, 1000000000]", "flatten"),
              Mentions("model.input", "limit"));
  EXPECT_THAT(ErrorOf("[100000000]", "linear: {features: 100000000}"),
              Mentions("0.weight", "limit"));
}

TEST(Graph, AMismatchInANewerLayerNamesItsPlace) {
  EXPECT_THAT(ErrorOf("[2, 4, 4]", "residual: {layers: [conv: {channels: 2, kernel: 3}]}, flatten"),
              Mentions("model.layers[0]:", "[2, 2, 2]", "[2, 4, 4]", "shortcut"));
  EXPECT_THAT(ErrorOf("[2, 4, 4]", "residual: {layers: [relu, group_norm: {groups: 3}]}"),
              Mentions("model.layers[0].residual.layers[1]", "2 channels", "3 equal groups"));
  EXPECT_THAT(ErrorOf("[2, 4, 4]", "conv: {channels: 3, kernel: 1, groups: 2}"),
              Mentions("3 channels"));
  EXPECT_THAT(ErrorOf("[2, 4, 4]", "conv: {channels: 1, kernel: 3, dilation: 2}"),
              Mentions("[5, 5]"));
  EXPECT_THAT(ErrorOf("[2, 1, 1]", "instance_norm"), Mentions("each value"));
  EXPECT_THAT(
      InputErrorOf(BuildGraph(SampleJob({"model={input: [3, 16, 16], preset: {name: vgg16_bn}}"}))),
      Mentions("model.preset", "features.43", "larger input"));
  EXPECT_THAT(InputErrorOf(BuildGraph(SampleJob({"class_weights=[1, 2]"}))),
              Mentions("2 values", "3 outputs"));
}

absl::StatusOr<Graph> ResNetWith(const std::string& assignment) {
  return BuildGraph(SampleJob({"model={input: [3, 8, 8], preset: {name: resnet18}}", assignment}));
}

std::vector<std::string> Trained(const std::string& patterns) {
  const Graph graph = Must(ResNetWith("model.freeze=" + patterns));
  std::vector<std::string> names;
  for (const proto::Tensor& tensor : graph.layout.proto().tensors()) {
    if (!tensor.frozen()) names.push_back(tensor.name());
  }
  return names;
}

TEST(Graph, FreezingALayerHoldsItsStatistics) {
  EXPECT_THAT(Trained("['*', '!fc']"), ElementsAre("fc.weight", "fc.bias"));
  EXPECT_THAT(
      Trained("['layer[1-4]', conv, fc, bn1.bias]"),
      ElementsAre("bn1.weight", "bn1.running_mean", "bn1.running_var", "bn1.num_batches_tracked"));
}

TEST(Graph, APatternThatPicksNothingOrEverythingIsRefused) {
  EXPECT_THAT(InputErrorOf(ResNetWith("model.freeze=layer")),
              Mentions("model.freeze", "'layer' matches no"));
  EXPECT_THAT(InputErrorOf(ResNetWith("model.freeze='!fc'")), Mentions("pick nothing"));
  EXPECT_THAT(InputErrorOf(ResNetWith("model.freeze='*'")), Mentions("nothing to train"));
  EXPECT_THAT(InputErrorOf(ResNetWith("optimizer.groups={match: head, lr: 1}")),
              Mentions("optimizer.groups[0]", "'head'"));
}

}  // namespace
}  // namespace tally
