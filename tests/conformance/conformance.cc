#include "tests/conformance/conformance.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "model/builder.h"
#include "tests/conformance/reference.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using reference::Numbers;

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

}  // namespace

Graph GraphOf(const ConformanceCase& test) {
  proto::Job job = JobWithModel(test.input, test.layers, test.assignments);
  job.set_loss(test.loss);
  return Must(BuildGraph(job));
}

std::vector<ConformanceCase> ConformanceCases() {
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
      {"WholeNetwork", "[3, 9, 9]",
       "conv: {channels: 5, kernel: 3, bias: false}, batch_norm, relu, max_pool: {kernel: 2}, "
       "flatten, dropout, " +
           head,
       proto::Job::CROSS_ENTROPY, /*labels=*/true},
  };
}

namespace {

// Float sums of a few hundred terms are good to about a millionth of their largest values.
constexpr double kTolerance = 1e-5;

// Within kTolerance of the largest wanted value, or of 1. NaN and infinity never pass.
::testing::AssertionResult Close(absl::Span<const float> got, const Numbers& want) {
  if (got.size() != want.size()) return ::testing::AssertionFailure() << "sizes differ";
  double scale = 1;
  for (const double value : want) scale = std::max(scale, std::abs(value));
  for (size_t i = 0; i < got.size(); ++i) {
    const bool close = std::isfinite(want[i]) && std::abs(got[i] - want[i]) <= kTolerance * scale;
    if (!close) {
      return ::testing::AssertionFailure()
             << "element " << i << " is " << got[i] << ", not " << want[i];
    }
  }
  return ::testing::AssertionSuccess();
}

constexpr std::array<int64_t, 3> kBatchSizes = {1, 5, 32};

// A case compiled for two lanes, with seeded weights.
class Rig {
 public:
  explicit Rig(const ConformanceParam& param)
      : case_(std::get<ConformanceCase>(param)), graph_(GraphOf(case_)) {
    const std::set<int64_t> sizes(kBatchSizes.begin(), kBatchSizes.end());
    compiled_ = Must(
        Must(std::get<MakeBackend>(param)())
            ->Compile(
                graph_,
                {.lanes = 2, .training_sizes = sizes, .evaluation_sizes = sizes, .least_band = 1}));
    DrawWeights();
  }

  const Layout& layout() const { return graph_.layout; }
  Memory& memory() const { return *compiled_.memory; }

  void DrawWeights() {
    const Floats flat = flat_ = AllocateFloats(layout().size());
    tensors_.clear();
    for (int i = 0; i < layout().num_tensors(); ++i) {
      const Range range = layout().RangeOf(i);
      const auto [center, spread, normal] = graph_.initializers[i];
      for (int64_t at = range.lo; at < range.hi; ++at) {
        flat[at] = center + Draw(spread > 0 ? 2 * spread : 0.5F);
      }
      tensors_.emplace_back(&flat[range.lo], &flat[range.lo] + range.size());
    }
    std::vector<Payload> chunks;
    for (const ChunkId id : layout().AllChunks()) {
      // Copied, so that they come in pieces, as from the network.
      chunks.emplace_back(
          std::string(Share(flat, layout().chunk(id).range.lo, layout().chunk(id).range.size())));
    }
    weights_ = Must(memory().Load(std::move(chunks)));
  }

  Batch DrawBatch(int64_t size) {
    Batch batch{.size = size};
    for (int64_t i = 0; i < size * graph_.values[0].dims.size(); ++i) {
      batch.inputs.push_back(Draw(2));
    }
    for (int64_t i = 0; case_.labels && i < size; ++i) {
      batch.labels.push_back(static_cast<int32_t>(random_() % graph_.outputs()));
    }
    for (int64_t i = 0; !case_.labels && i < size * graph_.outputs(); ++i) {
      batch.values.push_back(0.5F + Draw(0.5F));
    }
    return batch;
  }

  bool folds() const { return compiled_.folds; }
  Totals Train(int lane, const Batch& batch, reference::Slice slice, Buffer& gradient,
               absl::Span<Buffer* const> onto = {}) const {
    return Must(compiled_.engines[lane]->Train({batch, slice.step, slice.index, onto}, *weights_,
                                               gradient));
  }
  BandedMemory* banded() const { return compiled_.banded; }
  // Weights that forward has yet to reach are NaN. Calls `finished` as backward leaves each band.
  Totals TrainByBands(const Batch& batch, reference::Slice slice, Buffer& gradient,
                      absl::Span<Buffer* const> onto, absl::FunctionRef<void(int)> finished) const {
    const Floats arriving = AllocateFloats(layout().size());
    std::fill_n(arriving.get(), layout().size(), std::numeric_limits<float>::quiet_NaN());
    const std::unique_ptr<Weights> weights = banded()->View(arriving);
    const auto run = [&](PartialPass partial) {
      return Must(compiled_.engines[1]->Train({batch, slice.step, slice.index, onto, partial},
                                              *weights, gradient));
    };
    int band = 0;
    Totals totals;
    for (const auto [lo, hi] : banded()->bands()) {
      std::copy_n(&flat_[lo], hi - lo, &arriving[lo]);
      totals = run({.forward = {band, band + 1}});
      ++band;
    }
    while (band-- > 0) {
      run({.backward = {band, band + 1}});
      finished(band);
    }
    return totals;
  }
  Totals Evaluate(const Batch& batch, std::vector<float>& outputs) const {
    outputs.resize(batch.size * graph_.outputs());
    return Must(compiled_.engines[0]->Evaluate(batch, *weights_, absl::MakeSpan(outputs)));
  }
  reference::Result Reference(const Batch& batch, std::optional<reference::Slice> slice) const {
    return reference::Run(graph_, tensors_, batch, slice);
  }

  std::vector<float> Read(const Buffer& buffer) const {
    std::vector<float> flat(layout().size());
    for (const ChunkId id : layout().AllChunks()) {
      CopyFloats(Must(memory().Read(buffer, id)), &flat[layout().chunk(id).range.lo]);
    }
    // Two results that both read unwritten memory would have the same bits.
    EXPECT_FALSE(std::ranges::any_of(flat, [](float value) { return std::isnan(value); }));
    return flat;
  }

 private:
  float Draw(float spread) {
    return std::uniform_real_distribution<float>(-spread, spread)(random_);
  }

  ConformanceCase case_;
  Graph graph_;
  CompiledModel compiled_;
  std::mt19937 random_{7};
  std::vector<Numbers> tensors_;
  Floats flat_;
  std::unique_ptr<Weights> weights_;
};

void ExpectTotals(const Totals& got, const reference::Result& want, int64_t examples) {
  EXPECT_EQ(got.examples, examples);
  EXPECT_EQ(got.weight, want.weight);
  EXPECT_TRUE(Close({static_cast<float>(got.loss)}, {want.loss})) << "the loss";
}

bool IsNegativeZero(float value) { return value == 0 && std::signbit(value); }

}  // namespace

::testing::internal::ParamGenerator<ConformanceParam> ConformanceCasesFor(MakeBackend make) {
  std::vector<ConformanceCase> cases = ConformanceCases();
  if (absl::IsNotFound(make().status())) cases.resize(1);
  return ::testing::Combine(::testing::Values(make), ::testing::ValuesIn(cases));
}

void Conformance::SetUp() {
  const absl::Status made = std::get<MakeBackend>(GetParam())().status();
  if (absl::IsNotFound(made)) GTEST_SKIP() << made.message();
  ASSERT_EQ(made, absl::OkStatus());
}

TEST(ConformanceComparator, RejectsNanInfinityAndANearMiss) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(Close({1, 2.00001F}, {1, 2}));
  EXPECT_FALSE(Close({1, 2.00003F}, {1, 2}));
  EXPECT_FALSE(Close({kNan}, {1}));
  EXPECT_FALSE(Close({1}, {kNan}));
  EXPECT_FALSE(Close({1}, {kInfinity}));
  EXPECT_FALSE(Close({kInfinity}, {kInfinity}));
}

TEST_P(Conformance, EvaluationMatchesTheReference) {
  Rig rig(GetParam());
  for (const int64_t size : kBatchSizes) {
    SCOPED_TRACE(absl::StrCat("batch of ", size));
    const Batch batch = rig.DrawBatch(size);
    const reference::Result want = rig.Reference(batch, std::nullopt);
    std::vector<float> outputs;
    const Totals totals = rig.Evaluate(batch, outputs);
    EXPECT_TRUE(Close(outputs, want.outputs));
    ExpectTotals(totals, want, size);
    EXPECT_NEAR(totals.correct, want.correct, 1e-9);
  }
}

TEST_P(Conformance, GradientsMatchTheReference) {
  Rig rig(GetParam());
  for (const int64_t size : kBatchSizes) {
    SCOPED_TRACE(absl::StrCat("batch of ", size));
    rig.DrawWeights();  // Nothing of the previous version, or gradient, may linger.
    const Batch batch = rig.DrawBatch(size);
    const reference::Slice slice{Step(3), size};
    const reference::Result want = rig.Reference(batch, slice);
    const std::unique_ptr<Buffer> buffer = Must(rig.memory().Acquire(0));
    const Totals totals = rig.Train(0, batch, slice, *buffer);
    ExpectTotals(totals, want, size);

    const std::vector<float> flat = rig.Read(*buffer);
    for (int i = 0; i < rig.layout().num_tensors(); ++i) {
      if (rig.layout().tensor(i).frozen()) continue;
      SCOPED_TRACE(rig.layout().tensor(i).name());
      const auto got =
          absl::MakeSpan(flat).subspan(rig.layout().RangeOf(i).lo, rig.layout().RangeOf(i).size());
      const bool absent = want.gradients[i].empty();
      EXPECT_EQ(totals.Present(i), absent ? 0 : size);
      EXPECT_TRUE(absent ? ::testing::AssertionResult(std::ranges::all_of(got, IsNegativeZero))
                         : Close(got, want.gradients[i]));
    }
  }
}

TEST_P(Conformance, AnyLaneGivesTheSameBitsAndAddsThemExactly) {
  Rig rig(GetParam());
  const Batch batch = rig.DrawBatch(5);
  const std::unique_ptr<Buffer> first = Must(rig.memory().Acquire(0));
  const std::unique_ptr<Buffer> second = Must(rig.memory().Acquire(1));
  rig.Train(0, batch, {Step(1), 2}, *first);
  rig.Train(1, rig.DrawBatch(32), {Step(0), 0}, *second);
  rig.Train(1, batch, {Step(1), 2}, *second);
  std::vector<float> gradient = rig.Read(*second);
  EXPECT_THAT(rig.Read(*first), SameBitsAs(gradient));

  const std::unique_ptr<Buffer> sum = Must(rig.memory().Acquire(0));
  rig.Train(0, batch, {Step(1), 2}, *sum);
  ASSERT_TRUE(rig.memory().Add(*sum, *second).ok());
  for (float& value : gradient) value += value;
  EXPECT_THAT(rig.Read(*sum), SameBitsAs(gradient));
}

namespace {

void ExpectFoldingToGiveTheBitsOfAdding(Rig& rig) {
  const std::array batches = {rig.DrawBatch(5), rig.DrawBatch(32), rig.DrawBatch(5)};
  const auto train = [&](int slice, absl::Span<Buffer* const> onto = {}) {
    std::unique_ptr<Buffer> gradient = Must(rig.memory().Acquire(0));
    rig.Train(0, batches[slice], {Step(1), slice}, *gradient, onto);
    return gradient;
  };
  const std::array added = {train(0), train(1), train(2)};
  ASSERT_TRUE(rig.memory().Add(*added[1], *added[2]).ok());
  ASSERT_TRUE(rig.memory().Add(*added[0], *added[1]).ok());

  const std::array folded = {train(0), train(1)};
  train(2, {folded[1].get(), folded[0].get()});
  EXPECT_THAT(rig.Read(*folded[0]), SameBitsAs(rig.Read(*added[0])));
}

void ExpectPartialPassesToGiveTheBitsOfAWholeOne(Rig& rig) {
  const Batch batch = rig.DrawBatch(5);
  const auto train = [&](int slice) {
    std::unique_ptr<Buffer> gradient = Must(rig.memory().Acquire(0));
    rig.Train(0, batch, {Step(1), slice}, *gradient);
    return gradient;
  };
  const std::array whole = {train(0), train(1), Must(rig.memory().Acquire(0))};
  const Totals want = rig.Train(0, batch, {Step(1), 2}, *whole[2]);
  ASSERT_TRUE(rig.memory().Add(*whole[1], *whole[2]).ok());
  ASSERT_TRUE(rig.memory().Add(*whole[0], *whole[1]).ok());

  const std::array banded = {train(0), train(1), Must(rig.memory().Acquire(1))};
  std::vector<float> early(rig.layout().size());
  const Totals got =
      rig.TrainByBands(batch, {Step(1), 2}, *banded[2], {banded[1].get()}, [&](int band) {
        rig.banded()->AddBand(*banded[0], *banded[1], band);
        for (const ChunkId id : rig.layout().AllChunks()) {
          const int64_t lo = rig.layout().chunk(id).range.lo;
          if (rig.banded()->bands()[band].Contains(lo))
            CopyFloats(Must(rig.memory().Read(*banded[0], id)), &early[lo]);
        }
      });
  EXPECT_EQ(std::bit_cast<uint64_t>(got.loss), std::bit_cast<uint64_t>(want.loss));
  EXPECT_EQ(got.absent, want.absent);
  EXPECT_THAT(early, SameBitsAs(rig.Read(*whole[0])));
}

}  // namespace

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(FoldAndBandConformance);

TEST_P(FoldAndBandConformance, FoldingGivesTheBitsOfAdding) {
  for (const ConformanceCase& test : ConformanceCases()) {
    SCOPED_TRACE(test.name);
    Rig rig({GetParam(), test});
    ASSERT_TRUE(rig.folds());
    ExpectFoldingToGiveTheBitsOfAdding(rig);
  }
}

TEST_P(FoldAndBandConformance, PartialPassesGiveTheBitsOfAWholeOneAndFinishEachBandInItsTurn) {
  const std::vector<ConformanceCase> cases = ConformanceCases();
  size_t with_bands = 0;
  for (const ConformanceCase& test : cases) {
    SCOPED_TRACE(test.name);
    Rig rig({GetParam(), test});
    if (rig.banded() == nullptr) continue;
    ++with_bands;
    ExpectPartialPassesToGiveTheBitsOfAWholeOne(rig);
  }
  EXPECT_GT(with_bands, cases.size() / 2);
}

}  // namespace tally
