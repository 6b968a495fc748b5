#include "tests/conformance/cases.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "model/builder.h"
#include "model/graph_builder.h"
#include "tests/conformance/op_cases.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

// An op's input gradient shows in the weight gradient of the layer before it.
ConformanceCase OnImage(std::string name, std::string_view input, int channels,
                        std::string_view layers) {
  return {std::move(name), std::string(input),
          absl::StrCat("conv: {channels: ", channels, ", kernel: 1, bias: false}, ", layers,
                       ", flatten")};
}

ConformanceCase OnFeatures(std::string name, std::string_view layers) {
  return {std::move(name), "[5]", absl::StrCat("linear: {features: 19, bias: false}, ", layers)};
}

ConformanceCase Freezing(std::string_view patterns, ConformanceCase test) {
  test.assignments = {absl::StrCat("model.freeze=[", patterns, "]")};
  return test;
}

// With larger weights than a preset's own, so that no gradient is too small to test.
ConformanceCase OfPreset(std::string name, const std::string& model, bool takes_tokens = true) {
  const auto make = [=] {
    std::vector<std::string> changes = {"model={" + model + "}"};
    if (takes_tokens) changes.emplace_back("data={train: {text: a.txt}}");
    Graph graph = Must(BuildGraph(SampleJob(changes)));
    for (proto::Initializer& initializer : graph.initializers) {
      if (initializer.normal()) initializer = Uniform(0.2F);
    }
    return graph;
  };
  return {.name = std::move(name), .labels = true, .make = make};
}

std::vector<ConformanceCase> JobCases() {
  const std::string head = "linear: {features: 7}";
  const std::string same = "conv: {channels: 4, kernel: 3, padding: 1}";
  return {
      OnFeatures("Linear", "linear: {features: 33}"),
      OnFeatures("LinearLarge", "linear: {features: 1040}, linear: {features: 1024}"),
      OnFeatures("LinearToOne", "linear: {features: 1}"),
      {"LinearFromOne", "[1]", "linear: {features: 1}, linear: {features: 70, bias: false}"},
      OnImage("Conv", "[2, 7, 5]", 3, "conv: {channels: 5, kernel: 3}"),
      OnImage("ConvPadded", "[2, 5, 6]", 17, "conv: {channels: 19, kernel: 3, padding: 1}"),
      OnImage("ConvStrided", "[1, 9, 8]", 3,
              "conv: {channels: 4, kernel: 3, stride: 2, padding: 1}"),
      OnImage("ConvEvenKernel", "[1, 6, 7]", 2,
              "conv: {channels: 3, kernel: 4, stride: 3, padding: 2, bias: false}"),
      OnImage("ConvSkipsInput", "[1, 8, 7]", 16, "conv: {channels: 16, kernel: 1, stride: 3}"),
      OnImage("ConvRectangular", "[1, 9, 7]", 3,
              "conv: {channels: 2, kernel: [5, 2], stride: [1, 2], padding: [2, 0]}"),
      OnImage("ConvOnOnePixel", "[3, 1, 1]", 9, "conv: {channels: 33, kernel: 3, padding: 1}"),
      OnImage("ConvPaddedPastKernel", "[1, 3, 3]", 2, "conv: {channels: 2, kernel: 2, padding: 3}"),
      {"ConvOnTheInput", "[1, 11, 9]",
       "conv: {channels: 8, kernel: 5, stride: 2, padding: 1}, flatten"},
      OnImage("ConvDilated", "[1, 9, 8]", 3,
              "conv: {channels: 4, kernel: [3, 2], dilation: [2, 3], stride: [1, 2], padding: 2}"),
      OnImage("ConvGrouped", "[2, 5, 4]", 6,
              "conv: {channels: 9, kernel: 3, padding: 1, groups: 3}"),
      OnImage("ConvDepthwise", "[2, 6, 5]", 16,
              "conv: {channels: 16, kernel: 3, stride: 2, padding: 1, groups: 16}"),
      OnImage(
          "ConvDepthwiseOddAndRelu", "[2, 9, 7]", 19,
          "residual: {layers: [conv: {channels: 19, kernel: 5, padding: 2, groups: 19}, relu]}"),
      OnImage("ConvWithDepthMultiplier", "[2, 4, 5]", 3,
              "conv: {channels: 6, kernel: 3, groups: 3}"),
      OnImage("ConvGroupedInPanels", "[2, 4, 3]", 32,
              "conv: {channels: 34, kernel: 3, stride: 2, padding: 1, groups: 2}"),
      OnImage("ConvInPartsOfManyPixels", "[1, 7, 6]", 16, "conv: {channels: 2, kernel: 1}"),
      OnImage("ConvOfALargeKernel", "[1, 3, 5]", 16,
              "conv: {channels: 1, kernel: [5, 11], padding: [2, 5]}"),
      OnImage("ConvMeetsOnlyPadding", "[2, 1, 1]", 16,
              "conv: {channels: 16, kernel: 1, stride: 2, padding: 1}"),
      // On CPUs these take Winograd's method, with tiles that hang over the edge, and in the last
      // with several blocks of tiles and of outputs.
      OnImage("ConvByTiles", "[2, 5, 6]", 8, "conv: {channels: 24, kernel: 3, padding: 1}"),
      OnImage("ConvByTilesOfFive", "[1, 9, 8]", 16,
              "conv: {channels: 8, kernel: 5, padding: [0, 2], bias: false}"),
      {"ConvByTilesOnTheInput", "[8, 4, 4]", "conv: {channels: 8, kernel: 3, padding: 3}, flatten"},
      Freezing("1", OnImage("ConvByTilesFrozen", "[1, 4, 4]", 8,
                            "conv: {channels: 8, kernel: 3, padding: 1}")),
      OnImage("ConvByTilesInBlocks", "[1, 7, 11]", 8, "conv: {channels: 56, kernel: 3}"),
      OnImage("ConvByTilesAndRelu", "[2, 5, 6]", 8,
              "conv: {channels: 8, kernel: 3, padding: 1}, relu"),
      OnImage("ConvByTilesInAResidual", "[2, 4, 5]", 8,
              "residual: {layers: [conv: {channels: 8, kernel: 3, padding: 1}]}"),
      // And these skip the taps that meet padding.
      OnImage("ConvByTaps", "[2, 2, 3]", 16, "conv: {channels: 32, kernel: 3, padding: 1}"),
      OnImage("ConvByTapsAndRelu", "[2, 2, 3]", 16,
              "relu, conv: {channels: 16, kernel: 3, padding: 1}, relu"),
      OnImage("ConvOfOneAndRelu", "[2, 1, 1]", 16, "conv: {channels: 32, kernel: 1}, relu"),
      OnImage("ConvByOneTap", "[2, 1, 1]", 112, "conv: {channels: 80, kernel: 3, padding: 1}"),
      OnImage("ConvByTapsStrided", "[1, 4, 5]", 16,
              "conv: {channels: 16, kernel: [3, 2], stride: 2, padding: [1, 3], dilation: [1, 2], "
              "bias: false}"),
      // Straight after batch norm, mse's gradient lies along the very direction that batch norm
      // takes out, and floats keep few digits of the rest. So a layer comes between.
      OnImage("BatchNorm", "[2, 3, 5]", 19, "batch_norm, flatten, " + head),
      OnImage("BatchNormAndRelu", "[2, 3, 5]", 16, "batch_norm, relu, flatten, " + head),
      // On GPUs these take several blocks for each channel, and for each pixel.
      OnImage("NormsOfManyPixels", "[2, 7, 5]", 256,
              "tanh, batch_norm, relu, group_norm: {groups: 2}, adaptive_avg_pool: {size: 2}, "
              "flatten, " +
                  head),
      OnFeatures("NormsOfManyChannels",
                 "linear: {features: 328}, tanh, batch_norm, layer_norm, " + head),
      OnImage("ConvAndReluWithoutBias", "[2, 3, 3]", 4,
              "conv: {channels: 8, kernel: 2, bias: false}, relu"),
      OnFeatures("LinearAndRelu",
                 "linear: {features: 16}, relu, linear: {features: 5, bias: false}, relu"),
      OnImage("PoolsOfEightChannels", "[2, 7, 6]", 8,
              "max_pool: {kernel: 3, stride: 2, padding: 1}, avg_pool: {kernel: 2, stride: 1}"),
      OnImage("ConvPointwiseOnOnePixel", "[3, 1, 1]", 48, "conv: {channels: 32, kernel: 1}"),
      OnFeatures("BatchNormOnFeatures", "batch_norm: {eps: 0.01}"),
      {"BatchNormOnTheInput", "[3, 2, 3]", "batch_norm, flatten"},
      OnImage("GroupNorm", "[2, 3, 5]", 6, "group_norm: {groups: 2}, flatten, " + head),
      OnFeatures("GroupNormOnFeatures",
                 "linear: {features: 18}, group_norm: {groups: 3, eps: 0.01}, " + head),
      OnImage("InstanceNorm", "[2, 3, 5]", 3, "instance_norm, flatten, " + head),
      {"InstanceNormOnTheInput", "[3, 2, 3]", "instance_norm: {affine: true}, flatten"},
      OnFeatures("LayerNorm", "layer_norm, " + head),
      OnImage("LayerNormOnAnImage", "[2, 3, 5]", 3, "layer_norm, max_pool: {kernel: 2}"),
      OnFeatures("Gelu", "gelu, leaky_relu, gelu"),
      OnImage("LeakyRelu", "[2, 3, 5]", 3, "leaky_relu: {slope: 0.2}"),
      OnImage("AvgPool", "[2, 7, 5]", 3, "avg_pool: {kernel: 2}"),
      OnImage("AvgPoolOverlapping", "[2, 8, 7]", 17,
              "avg_pool: {kernel: [3, 2], stride: [2, 1], padding: 1}"),
      OnImage("AdaptiveAvgPool", "[2, 7, 3]", 5, "adaptive_avg_pool: {size: [3, 5]}"),
      OnImage("GlobalAvgPool", "[2, 4, 3]", 19, "adaptive_avg_pool"),
      OnImage("Residual", "[2, 4, 3]", 4,
              "relu, residual: {layers: [" + same + ", tanh, " + same + "]}, relu"),
      OnImage("ResidualProjecting", "[2, 5, 4]", 3,
              "residual: {layers: [conv: {channels: 5, kernel: 3, stride: 2, padding: 1}], "
              "shortcut: [conv: {channels: 5, kernel: 1, stride: 2}]}"),
      OnFeatures("ResidualsNestedAndInARow",
                 "residual: {layers: [dropout, residual: {layers: [gelu]}], shortcut: [tanh]}, "
                 "residual: {layers: [relu]}"),
      // On GPUs the batch norm does the addition and the ReLU.
      OnImage("ResidualEndingInNorm", "[2, 4, 3]", 8,
              "residual: {layers: [tanh, batch_norm]}, relu, flatten, " + head),
      OnImage("ResidualEndingInNormsWithoutRelu", "[2, 4, 3]", 3,
              "residual: {layers: [" + same + ", tanh, batch_norm], shortcut: [" + same +
                  ", tanh, batch_norm]}, flatten, " + head),
      {"ResidualEndingInNormOnTheInput", "[4, 3, 3]",
       "residual: {layers: [" + same + ", tanh, batch_norm]}, relu, flatten, " + head},
      Freezing(
          "1.layers.*, 3",
          OnImage("ResidualEndingInFrozenNorm", "[2, 3, 3]", 4,
                  "residual: {layers: [batch_norm]}, relu, batch_norm, relu, flatten, " + head)),
      {"ResidualOnTheInput", "[4, 3, 3]", "residual: {layers: [" + same + "]}, flatten"},
      {"ResidualThatLearnsInItsShortcut", "[4, 3, 3]",
       "residual: {layers: [relu], shortcut: [" + same + "]}, flatten"},
      Freezing("1, 2, 3, 5",
               OnImage("FrozenInTheMiddle", "[2, 3, 3]", 4,
                       same + ", batch_norm, group_norm: {groups: 2}, flatten, " + head)),
      Freezing("0, 1", OnFeatures("FrozenAtTheStart", "batch_norm, " + head)),
      Freezing("'*.bias', 2.weight",
               OnFeatures("FrozenInPart", "batch_norm: {eps: 0.01}, " + head + ", " + head)),
      {"SmoothedAndWeighted",
       "[5]",
       head,
       proto::Job::CROSS_ENTROPY,
       /*labels=*/true,
       {"label_smoothing=0.2", "class_weights=[1, 0.5, 2, 4, 0.25, 1, 3]"}},
      OnImage("Relu", "[2, 3, 5]", 3, "relu"),
      OnFeatures("Tanh", "tanh"),
      OnFeatures("Sigmoid", "sigmoid"),
      OnFeatures("ActivationsInARow", "tanh, relu, sigmoid"),
      OnImage("MaxPool", "[2, 7, 5]", 3, "max_pool: {kernel: 2}"),
      OnImage("MaxPoolOverlapping", "[2, 8, 7]", 17,
              "max_pool: {kernel: 3, stride: 2, padding: 1}"),
      OnImage("MaxPoolRectangular", "[2, 5, 9]", 2,
              "max_pool: {kernel: [1, 4], stride: [2, 3], padding: [0, 2]}"),
      OnImage("Flatten", "[2, 3, 5]", 7, "flatten, linear: {features: 3}"),
      OnImage("Dropout", "[2, 3, 5]", 3, "dropout: {rate: 0.3}"),
      OnFeatures("DropoutAfterActivation", "tanh, dropout, dropout: {rate: 0}"),
      {"NothingToLearnAtFirst", "[2, 4, 4]",
       "dropout, relu, max_pool: {kernel: 2}, flatten, " + head},
      {"CrossEntropy", "[5]", head, proto::Job::CROSS_ENTROPY, /*labels=*/true},
      {"CrossEntropyOfManyClasses", "[5]", "linear: {features: 600}", proto::Job::CROSS_ENTROPY,
       /*labels=*/true},
      {"CrossEntropyOnProbabilities", "[5]", head, proto::Job::CROSS_ENTROPY},
      {"SmoothedAndWeightedProbabilities",
       "[5]",
       head,
       proto::Job::CROSS_ENTROPY,
       /*labels=*/false,
       {"label_smoothing=0.2", "class_weights=[1, 0.5, 2, 4, 0.25, 1, 3]"}},
      {"BinaryCrossEntropy", "[5]", head, proto::Job::BINARY_CROSS_ENTROPY},
      {"BinaryCrossEntropyOnLabels", "[5]", head, proto::Job::BINARY_CROSS_ENTROPY,
       /*labels=*/true},
      OnFeatures(
          "LinearLayersThatTakeInFunctionsAndAnAddition",
          "residual: {layers: [linear: {features: 50}, gelu, linear: {features: 50}, sigmoid, "
          "linear: {features: 19}]}, linear: {features: 50}, residual: {layers: [tanh, "
          "linear: {features: 50, bias: false}]}"),
      OfPreset("Gpt2",
               "preset: {name: gpt2, vocabulary: 11, context: 5, positions: 7, width: 6, heads: 2, "
               "depth: 2}"),
      OfPreset("Gpt2WithoutDropoutAndFrozenInPart",
               "preset: {name: gpt2, vocabulary: 11, context: 3, width: 16, heads: 1, depth: 2, "
               "feedforward: 9, dropout: 0}, freeze: [transformer.wte, '*.ln_1', '*.c_fc']"),
      OfPreset("Llama",
               "preset: {name: llama, vocabulary: 11, context: 5, width: 8, heads: 4, kv_heads: 2, "
               "depth: 2, feedforward: 7}"),
      OfPreset("Vit",
               "input: [2, 5, 4], preset: {name: vit, patch: 2, classes: 3, width: 6, heads: 2, "
               "depth: 2, feedforward: 7, dropout: 0.1}",
               /*takes_tokens=*/false),
      {"WholeNetwork", "[3, 9, 9]",
       "conv: {channels: 5, kernel: 3, bias: false}, batch_norm, relu, max_pool: {kernel: 2}, "
       "flatten, dropout, " +
           head,
       proto::Job::CROSS_ENTROPY, /*labels=*/true},
  };
}

}  // namespace

Graph GraphOf(const ConformanceCase& test) {
  if (test.make) return test.make();
  proto::Job job = JobWithModel(test.input, test.layers, test.assignments);
  job.set_loss(test.loss);
  return Must(BuildGraph(job));
}

std::vector<ConformanceCase> ConformanceCases() {
  std::vector<ConformanceCase> cases = JobCases();
  for (const OpCase& test : OpCases()) cases.push_back({.name = test.name, .make = test.make});
  return cases;
}

}  // namespace tally
