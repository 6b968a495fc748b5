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
#include "model/probe.h"
#include "tests/conformance/reference.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using Numbers = std::vector<double>;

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
  explicit Rig(const ConformanceParam& param, bool recompute = false)
      : case_(std::get<ConformanceCase>(param)), graph_(GraphOf(case_)) {
    const std::set<int64_t> sizes(kBatchSizes.begin(), kBatchSizes.end());
    compiled_ = Must(Must(std::get<MakeBackend>(param)())
                         ->Compile(graph_, {.lanes = 2,
                                            .training_sizes = sizes,
                                            .evaluation_sizes = sizes,
                                            .recompute = recompute,
                                            .least_band = 1}));
    DrawWeights();
  }

  const Layout& layout() const { return graph_.layout; }
  Memory& memory() const { return *compiled_.memory; }

  void DrawWeights() {
    const Floats flat = flat_ = AllocateFloats(layout().size());
    tensors_.clear();
    for (int i = 0; i < layout().num_tensors(); ++i) {
      const Range range = layout().RangeOf(i);
      const float center = graph_.initializers[i].center();
      const float spread = graph_.initializers[i].spread();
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
    if (graph_.input_tokens() > 0 || graph_.input_rows() > 0 || graph_.scores_positions())
      return ProbeBatch(graph_, size, random_());
    Batch batch{.size = size};
    for (int64_t i = 0; i < size * graph_.input_floats(); ++i) {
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
               absl::Span<Buffer* const> onto = {}, absl::Span<float> row_gradient = {}) const {
    const SliceTask task{batch, slice.step, slice.index, onto, {}, {}, row_gradient};
    return Must(compiled_.engines[lane]->Train(task, *weights_, gradient));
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
    outputs.resize(batch.size * graph_.kept_outputs());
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
    std::vector<float> of_rows(batch.rows.size());
    const Totals totals = rig.Train(0, batch, slice, *buffer, {}, absl::MakeSpan(of_rows));
    ExpectTotals(totals, want, size);
    EXPECT_TRUE(Close(of_rows, want.row_gradient));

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

TEST_P(Conformance, RecomputationChangesNoBit) {
  const auto gradient_of = [](Rig rig) {
    const std::unique_ptr<Buffer> buffer = Must(rig.memory().Acquire(0));
    rig.Train(0, rig.DrawBatch(5), {Step(1), 2}, *buffer);
    return rig.Read(*buffer);
  };
  EXPECT_THAT(gradient_of(Rig(GetParam(), /*recompute=*/true)),
              SameBitsAs(gradient_of(Rig(GetParam()))));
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
    for (const bool recompute : {false, true}) {
      Rig rig({GetParam(), test}, recompute);
      if (rig.banded() == nullptr) continue;
      with_bands += recompute ? 0 : 1;
      ExpectPartialPassesToGiveTheBitsOfAWholeOne(rig);
    }
  }
  EXPECT_GT(with_bands, cases.size() / 2);
}

}  // namespace tally
