// Runs every kernel's body forwards and backwards through its blocks and threads, on arrays of just
// the right size, under AddressSanitizer. Whether they compute the right thing is for
// tests/conformance.

#include <array>
#include <cmath>
#include <variant>
#include <vector>

#include "cuda/kernels/kernel.h"
#include "gtest/gtest.h"

namespace tally::cuda {
namespace {

// Owns arrays, and runs kernels in one direction.
class Bench {
 public:
  explicit Bench(bool backwards) : backwards_(backwards) {}

  template <typename T = float>
  T* Blank(int64_t count) {
    return reinterpret_cast<T*>(arrays_.emplace_back(count * sizeof(T)).data());
  }
  // In eighths, so that there are ties.
  Numbers Drawn(Type type, int64_t count, float least = -1) {
    const Numbers numbers{Blank<unsigned char>(count * BytesOf(type)), type};
    const Random random(arrays_.size(), Random::Purpose::kProbe, {});
    for (int i = 0; i < count; ++i)
      numbers.Set(i, least + static_cast<float>(random.Bits(i) % 16) / 8);
    return numbers;
  }
  float* Floats(int64_t count, float least = -1) {
    return static_cast<float*>(Drawn(Type::kFloat, count, least).data);
  }

  void Run(const Kernel& kernel) {
    const auto before = arrays_;
    RunOnHost(kernel, backwards_);
    changed_[kernel.index()] |= arrays_ != before;
  }

  const auto& arrays() const { return arrays_; }
  // By kind of kernel: whether one has run and written something.
  const auto& changed() const { return changed_; }

 private:
  bool backwards_;
  std::vector<std::vector<unsigned char>> arrays_;
  std::array<bool, std::variant_size_v<Kernel>> changed_{};
};

struct Value {
  Type type;
  int examples;
  int channels;
  int height;
  int width;

  int pixels() const { return height * width; }
  int size() const { return examples * pixels() * channels; }
  void* Drawn(Bench& bench) const { return bench.Drawn(type, size()).data; }
};

template <typename Function>
void RunActivation(Bench& bench, const Value& shape) {
  void* value = shape.Drawn(bench);
  void* gradient = shape.Drawn(bench);
  bench.Run(Activate<Function>{Extent::Of(shape.type, shape.size()), value, value});
  bench.Run(
      ActivateBackward<Function>{Extent::Of(shape.type, shape.size()), value, gradient, gradient});
}

void RunElementwise(Bench& bench, const Value& shape) {
  const Extent all = Extent::Of(shape.type, shape.size());
  void* value = shape.Drawn(bench);
  const SliceArguments slice{.inputs = bench.Floats(shape.size())};
  bench.Run(ReadInputs{all, &slice, value});
  bench.Run(Sum{all, value, shape.Drawn(bench), value});
  bench.Run(Transpose{shape.size(),
                      shape.channels,
                      shape.pixels(),
                      {value, shape.type},
                      bench.Drawn(Type::kFloat, shape.size())});
  bench.Run(AddBiasAndRelu{shape.size(),
                           shape.channels,
                           bench.Drawn(shape.type, shape.channels),
                           true,
                           {value, shape.type}});
  bench.Run(MultiplyEach{all, value, shape.Drawn(bench), value});
  bench.Run(Drop{all, {0.5F}, &slice, bench.Blank<bool>(shape.size()), value, value});
  RunActivation<Relu>(bench, shape);
  RunActivation<Tanh>(bench, shape);
  RunActivation<Sigmoid>(bench, shape);
  RunActivation<Gelu>(bench, shape);
  RunActivation<Gated>(bench, shape);
}

// The value is taken for rows of its channels, with a token for each.
void RunLookups(Bench& bench, const Value& shape) {
  constexpr int kVocabulary = 5;
  const int count = shape.examples * shape.pixels();
  const EachNumber all{shape.size()};
  const auto drawn = [&](int size) { return bench.Drawn(shape.type, size); };
  auto* given = bench.Blank<int64_t>(count);
  for (int i = 0; i < count; ++i) given[i] = (i * 7 + 2) % (kVocabulary + 2) - 1;
  const SliceArguments slice{.tokens = given, .rows = bench.Floats(all.size + 3)};
  auto* tokens = bench.Blank<int64_t>(count);
  auto* marks = bench.Blank<bool>(count);
  auto* links = bench.Blank<TokenLink>(count);
  bench.Run(ReadTokens{{count}, &slice, tokens});
  bench.Run(MoveRows{all, 3, &slice, nullptr, drawn(all.size)});
  bench.Run(MoveRows{all, 3, &slice, bench.Floats(all.size + 3), drawn(all.size)});
  bench.Run(MarkTokens{{count}, tokens, marks});
  bench.Run(LookUp{all, shape.channels, kVocabulary, tokens, drawn(kVocabulary * shape.channels),
                   drawn(all.size)});
  bench.Run(LinkTokens{count, tokens, links});
  bench.Run(LookUpBackward{all, shape.channels, kVocabulary, count, tokens, links, drawn(all.size),
                           bench.Blank(int64_t{kVocabulary} * shape.channels)});
  const int example = all.size / shape.examples;
  const EachNumber rows{shape.examples * shape.channels};
  bench.Run(CopyRuns{rows,
                     shape.channels,
                     {drawn(all.size), example, example - shape.channels},
                     {drawn(rows.size), shape.channels, 0}});
  bench.Run(SelectRow{rows, shape.pixels(), shape.channels, 0, marks, false, drawn(all.size),
                      drawn(rows.size)});
  bench.Run(SelectRow{all, shape.pixels(), shape.channels, 0, marks, true, drawn(rows.size),
                      drawn(all.size)});
}

// The value is taken for [example][position][head][width], with one head of keys.
void RunAttention(Bench& bench, const Value& shape) {
  const auto [type, examples, heads, positions, width] = shape;
  const EachNumber all{shape.size()};
  const EachNumber keys{all.size / heads};
  const Heads shared{{0, 0, width}, positions, heads, heads, width, bench.Drawn(type, keys.size)};
  const Numbers split = bench.Drawn(type, all.size);
  bench.Run(SplitHeads{all, shared, split});
  bench.Run(JoinHeads{keys, split, shared});

  const int matrices = std::min(examples * heads, 4);
  const int64_t by_head = int64_t{positions} * width;
  const int tile = matrices * positions * positions;
  float* products = bench.Floats(tile);
  const MatrixProduct product{matrices,
                              positions,
                              positions,
                              width,
                              {type, false, by_head},
                              {type, true, by_head},
                              {Type::kFloat, false, tile / matrices}};
  bench.Run(MultiplyMatrices{product, {split.data, split.data, products}});
  const SliceArguments slice{};
  bench.Run(ShareKeys{{matrices * positions, positions},
                      {.queries = positions, .keys = positions, .heads = heads, .is_causal = true},
                      0,
                      positions,
                      0.5F,
                      nullptr,
                      {0.25F},
                      &slice,
                      products,
                      bench.Drawn(type, tile),
                      bench.Floats(tile),
                      bench.Drawn(type, tile)});
}

Sums* PartialsFor(Bench& bench, const Columns& columns) {
  return bench.Blank<Sums>(columns.partial_bytes() / int64_t{sizeof(Sums)});
}

void RunBatchNorm(Bench& bench, const Value& shape) {
  const int channels = shape.channels;
  const Columns columns = Columns::Of(shape.type, 1, shape.examples * shape.pixels(), channels);
  const Norm norm{1, bench.Blank<Moments>(channels), bench.Floats(channels),
                  bench.Floats(channels)};
  Sums* partials = PartialsFor(bench, columns);
  auto* correction = bench.Blank<GradientCorrection>(channels);
  void* x = shape.Drawn(bench);
  void* y = shape.Drawn(bench);
  void* dy = shape.Drawn(bench);
  bench.Run(LoadRunningMoments{channels, bench.Floats(channels), bench.Floats(channels, 0), 1e-5F,
                               norm.moments});
  bench.Run(SumValues{columns, x, partials});
  bench.Run(MeasureBatch{{columns, partials},
                         1e-5F,
                         3,
                         norm.moments,
                         bench.Blank(channels),
                         bench.Blank(channels),
                         bench.Blank(2)});
  bench.Run(Normalize{columns, norm, x, shape.Drawn(bench), true, y});
  bench.Run(SumGradients{columns, {}, nullptr, dy, true, y, dy, partials});
  bench.Run(SumGradients{columns, norm, x, dy, true, nullptr, nullptr, partials});
  bench.Run(AffineGradients{
      {columns, partials}, bench.Blank(channels), bench.Blank(channels), norm.weight, correction});
  bench.Run(NormalizeBackward{columns, norm, correction, x, dy, true, shape.Drawn(bench)});
}

void RunGroupNorm(Bench& bench, const Value& shape, int width) {
  const int groups = shape.examples * shape.channels / width;
  const Columns columns = Columns::Of(shape.type, shape.examples, shape.pixels(), shape.channels);
  const Norm norm{width, bench.Blank<Moments>(groups), bench.Floats(shape.channels)};
  Sums* partials = PartialsFor(bench, columns);
  auto* correction = bench.Blank<GradientCorrection>(groups);
  void* x = shape.Drawn(bench);
  void* dy = shape.Drawn(bench);
  bench.Run(SumValues{columns, x, partials});
  bench.Run(MeasureGroups{{columns, norm, partials}, 1e-5F});
  bench.Run(Normalize{columns, norm, x, nullptr, false, shape.Drawn(bench)});
  bench.Run(SumGradients{columns, norm, x, dy, false, nullptr, nullptr, partials});
  bench.Run(AffineGradients{{columns, partials}, bench.Blank(shape.channels)});
  bench.Run(MeasureCorrection{{columns, norm, partials}, correction});
  bench.Run(NormalizeBackward{columns, norm, correction, x, dy, false, shape.Drawn(bench)});
}

// A kernel of 0 is adaptive.
void RunPooling(Bench& bench, const Value& in, int kernel, int stride) {
  const auto axis = [&](int inputs) {
    return Axis{kernel, stride, kernel / 2, inputs,
                kernel == 0 ? 3 : (inputs - kernel % 2) / stride + 1};
  };
  const Format format = Format::For(in.type, in.channels);
  const Pooling pooling{format, in.examples, in.channels / format.width, axis(in.height),
                        axis(in.width)};
  const Value out{in.type, in.examples, in.channels, pooling.rows.outputs, pooling.columns.outputs};
  auto* winners = bench.Blank<int32_t>(out.size());
  bench.Run(TakeMax{pooling, in.Drawn(bench), out.Drawn(bench), winners});
  bench.Run(TakeMaxBackward{pooling, winners, out.Drawn(bench), in.Drawn(bench)});
  bench.Run(Average{pooling, in.Drawn(bench), out.Drawn(bench)});
  bench.Run(AverageBackward{pooling, out.Drawn(bench), in.Drawn(bench)});
}

void RunConvolutions(Bench& bench, Type type) {
  const ConvShape shape{.examples = 9,
                        .inputs = 4,
                        .outputs = 6,
                        .groups = 2,
                        .in = {9, 8},
                        .out = {5, 9},
                        .kernel = {3, 2},
                        .stride = {2, 1},
                        .padding = {1, 2},
                        .dilation = {1, 3}};
  const ConvOperands operands{bench.Drawn(type, shape.in_pixels() * shape.inputs),
                              bench.Drawn(type, shape.FilterAt(shape.outputs, 0)),
                              bench.Drawn(type, shape.out_pixels() * shape.outputs)};
  bench.Run(Convolve{shape, operands});
  bench.Run(ConvolveToInput{shape, operands});
  bench.Run(ConvolveToFilter{shape, operands});
}

void RunTensorCopies(Bench& bench, Type type) {
  constexpr int kFilters = 100 * 5 * 9;
  const std::array copies{TensorCopy{0, 0, kFilters, 5, 9, false, bench.Drawn(type, kFilters)},
                          TensorCopy{3, kFilters, 7, 1, 1, true, bench.Drawn(Type::kFloat, 7)}};
  const SliceArguments slice{.weights = bench.Floats(kFilters + 7),
                             .rounds_weights = true,
                             .gradient = bench.Blank(kFilters + 7)};
  bench.Run(ReadWeights{{copies.data(), 2, 4}, &slice});
  bench.Run(WriteGradients{{copies.data(), 2, 4}, &slice});
}

void RunLosses(Bench& bench, int examples, int width) {
  auto* labels = bench.Blank<int32_t>(examples);
  labels[examples - 1] = width - 1;
  using enum Scorer::Loss;
  for (const Scorer::Loss loss : {kCrossEntropy, kBinaryCrossEntropy, kSquaredError}) {
    SliceArguments slice{.labels = labels};
    if (loss != kCrossEntropy) slice = {.values = bench.Floats(examples * width)};
    const Scorer scorer{.loss = loss,
                        .width = width,
                        .outputs = bench.Floats(examples * width),
                        .gradient = bench.Blank(examples * width),
                        .smoothing = 0.1,
                        .class_weights = bench.Floats(width, 1)};
    bench.Run(ScoreExamples{examples, scorer, &slice, bench.Blank<Score>(examples)});
  }
}

void RunFlatVectors(Bench& bench, bool rounds) {
  float* sum = bench.Floats(2112);
  bench.Run(SumNodes{2112, sum, bench.Floats(2112), rounds, sum});

  using enum SegmentUpdate::Kind;
  std::vector<UpdateSegments::Entry> updates;
  std::vector<SumSquares::Entry> segments;
  int blocks = 0;
  for (const SegmentUpdate::Kind kind : {kKeep, kIncrement, kAverage, kSgd, kAsgd, kAdam, kAdamax,
                                         kRms, kCenteredRms, kAdadelta, kRprop}) {
    const int size = kind == kIncrement ? 2 : 4099;
    SegmentUpdate update{kind,
                         size,
                         {bench.Floats(size), bench.Floats(size)},
                         0.5F,
                         bench.Floats(size),
                         bench.Blank(size),
                         {bench.Floats(size, 0), bench.Floats(size, 0), bench.Floats(size, 0)}};
    update.ema = {kind == kIncrement ? nullptr : bench.Floats(size), bench.Blank(size), 0.1F};
    if (kind == kAverage) update.average = {0.9F, 0.1F};
    if (kind == kSgd) update.sgd = {0.1F, 0.01F, 0.9F, 0.5F, {0.9F, 1}};
    if (kind == kAsgd) update.asgd = {0.1F, 0.01F, 0.99F};
    if (kind == kAdam) update.adam = {0.01F, 1, 0.1F, 0.99F, 0.01F, 0.1F, 1, 1e-8F, {1, 0}};
    if (kind == kRms) update.rms = {0.1F, 0, 0, 0.99F, 0.01F, 1e-8F, 0.9F, {1, 0}};
    if (kind == kCenteredRms) update.centered_rms = {0.1F, 0, 4, 0.99F, 0.01F, 1e-8F, 0.9F, {1, 0}};
    if (kind == kAdamax) update.adamax = {0.01F, 0.1F, 0.99F, 0.1F, 1e-8F, {1, 0}};
    if (kind == kAdadelta) update.adadelta = {1, 0.01F, 0.9F, 0.1F, 1e-6F};
    if (kind == kRprop) update.rprop = {0.01F, 0.5F, 1.2F, 1e-6F, 50};
    updates.push_back({blocks, update});
    segments.push_back({update.sum, size});
    blocks += BlocksFor(size, Table<UpdateSegments::Entry>::kPerBlock);
  }
  const auto count = static_cast<int>(updates.size());
  bench.Run(UpdateSegments{{updates.data(), count, blocks}, rounds, bench.Blank<uint8_t>(count)});
  bench.Run(SumSquares{count, segments.data(), rounds, bench.Blank<double>(count)});
}

void RunRows(Bench& bench, const Value& shape) {
  const EachRow rows{shape.examples * shape.height, shape.channels};
  const int size = rows.rows * rows.width;
  const auto drawn = [&] { return bench.Drawn(shape.type, size); };
  const RowNorm norm{rows, true, bench.Floats(rows.width), bench.Blank<Moments>(rows.rows),
                     drawn()};
  const Numbers dy = drawn();
  const Columns columns = Columns::Of(shape.type, 1, rows.rows, rows.width);
  bench.Run(NormalizeRows{norm, 0.01F, bench.Floats(rows.width), drawn()});
  bench.Run(
      SumRowGradients{columns, norm.moments, norm.x.data, dy.data, PartialsFor(bench, columns)});
  bench.Run(NormalizeRowsBackward{norm, dy, dy});
  bench.Run(SoftmaxRows{rows, dy, dy, drawn()});
  const Numbers pairs = bench.Drawn(shape.type, int64_t{2} * size);
  bench.Run(Rotate{{size},
                   shape.height,
                   rows.width,
                   rows.width,
                   bench.Floats(int64_t{2} * shape.height * rows.width),
                   1,
                   pairs,
                   pairs});
  auto* labels = bench.Blank<int32_t>(rows.rows);
  labels[rows.rows - 1] = rows.width - 1;
  const SliceArguments slice{.labels = labels};
  bench.Run(
      ScorePositions{rows, 0, &slice, bench.Floats(size), drawn(), bench.Blank<Score>(rows.rows)});
}

void RunMaps(Bench& bench, const Value& shape) {
  const int size = shape.size();
  const int rows = size / shape.channels;
  MapOperands x{{{{bench.Floats(size, 1)}}, {{bench.Floats(rows, 1)}}}};
  x[0].places.Append(shape.channels, 1);
  x[0].places.Append(rows, shape.channels);
  x[1].places.Append(rows, 1);
  x[1].places.Append(shape.channels, 0);
  bench.Run(MapEach{{size}, MapFunction::kDivide, true, x, {bench.Blank(size)}});
  bench.Run(MapGradient{
      {size}, MapFunction::kPower, 0, x, bench.Floats(size), x[0].places, true, bench.Blank(size)});

  using Kind = Reduction::Kind;
  for (const Lines lines : {Lines{rows, shape.channels, 1}, Lines{1, size, 1}}) {
    for (const Kind kind : {Kind::kSum, Kind::kLogSumExp, Kind::kArgMax, Kind::kCumulativeSum}) {
      const Reduction reduction{kind, lines, {bench.Floats(size)}};
      const int64_t outputs = kind == Kind::kCumulativeSum ? size : lines.count();
      bench.Run(ReduceLines{reduction, {bench.Blank(outputs)}});
      if (kind == Kind::kLogSumExp || kind == Kind::kCumulativeSum)
        bench.Run(ReduceLines{reduction, {bench.Blank(size)}, bench.Floats(outputs)});
    }
  }

  constexpr int kRows = 3;
  auto* indices = bench.Blank<int64_t>(shape.pixels());
  for (int i = 0; i < shape.pixels(); ++i) indices[i] = (i + 1) % (kRows + 2) - 1;
  const Gathering gather{shape.examples, kRows,          shape.channels,
                         shape.pixels(), shape.examples, indices};
  const int tables = shape.examples * kRows * shape.channels;
  bench.Run(GatherRows{{size},
                       gather,
                       reinterpret_cast<const uint32_t*>(bench.Floats(tables)),
                       bench.Blank<uint32_t>(size)});
  bench.Run(GatherBackward{gather, bench.Floats(size), bench.Blank(tables)});

  const SliceArguments slice{};
  bench.Run(DrawUniform{{size}, {}, &slice, bench.Blank(size)});
  bench.Run(ScoreObjective{
      {size}, shape.channels, bench.Floats(size), bench.Blank(size), bench.Blank<Score>(size)});
}

void RunAll(Bench& bench, const Value& shape) {
  RunElementwise(bench, shape);
  RunBatchNorm(bench, shape);
  for (const int width : {1, shape.channels}) RunGroupNorm(bench, shape, width);
  for (const auto [kernel, stride] : {std::pair(3, 1), {2, 3}, {0, 0}})
    RunPooling(bench, shape, kernel, stride);
  RunConvolutions(bench, shape.type);
  RunLookups(bench, shape);
  RunAttention(bench, shape);
  RunRows(bench, shape);
  RunMaps(bench, shape);
  RunTensorCopies(bench, shape.type);
  RunLosses(bench, shape.examples, shape.channels);
  RunFlatVectors(bench, shape.type == Type::kBfloat16);
}

TEST(Kernels, AllStayWithinTheirArraysAndGiveTheSameBitsInEitherOrder) {
  for (const Type type : {Type::kFloat, Type::kBfloat16}) {
    for (const Value& shape :
         {Value{type, 1, 1, 1, 1}, Value{type, 3, 5, 17, 14}, Value{type, 2, 24, 19, 21},
          Value{type, 5, 35, 3, 2}, Value{type, 3, 264, 4, 5}}) {
      SCOPED_TRACE(shape.channels);
      Bench forwards(false);
      Bench backwards(true);
      RunAll(forwards, shape);
      RunAll(backwards, shape);
      EXPECT_TRUE(forwards.arrays() == backwards.arrays());
      for (size_t kind = 0; kind < forwards.changed().size() && shape.size() > 1; ++kind) {
        EXPECT_TRUE(forwards.changed()[kind]) << "kernel " << kind << " of kernel.h has not run";
      }
    }
  }
}

TEST(Kernels, AnIndexTooManyIsCaught) {
  Bench bench(/*backwards=*/false);
  EXPECT_DEATH(
      bench.Run(Transpose{4, 1, 1, bench.Drawn(Type::kFloat, 4), bench.Drawn(Type::kFloat, 3)}),
      "heap-buffer-overflow");
}

// A kernel that lacks a barrier.
struct Hasty {
  float* to;

  void Run(Block block) const {
    auto& shared = block.Shared<std::array<float, kThreads>>();
    block.Phase([&](int thread) {
      shared[thread] = 1;
      if (thread == 0) *to = shared[1];
    });
  }
};

TEST(Kernels, AMissingBarrierShowsInOneOrder) {
  std::array<float, 2> results{};
  for (const bool backwards : {false, true})
    Hasty{&results[backwards ? 1 : 0]}.Run(Block(0, backwards));
  EXPECT_TRUE(std::isnan(results[0]));
  EXPECT_EQ(results[1], 1);
}

TEST(Kernels, ASmallVarianceSurvivesALargeMean) {
  constexpr int kRows = 5000;
  Bench bench(false);
  float* x = bench.Blank(kRows);
  for (int i = 0; i < kRows; ++i) x[i] = i % 2 == 0 ? 4096.25F : 4095.75F;
  const Columns columns = Columns::Of(Type::kFloat, 1, kRows, 1);
  Sums* partials = PartialsFor(bench, columns);
  auto* moments = bench.Blank<Moments>(1);
  bench.Run(SumValues{columns, x, partials});
  bench.Run(MeasureBatch{
      {columns, partials}, 0, 1, moments, bench.Blank(1), bench.Blank(1), bench.Blank(2)});
  EXPECT_EQ(moments->mean, 4096);
  EXPECT_FLOAT_EQ(moments->scale, 4);
}

TEST(Kernels, NanIsNotLostOnTheWayToTheLossAndTheFirstOfEqualsWins) {
  EXPECT_TRUE(std::isnan(Relu().Forward(NAN)));
  const std::array<float, 6> x{2, 2, 1, NAN, NAN, 3};
  std::array<float, 3> y{};
  std::array<int32_t, 3> winners{};
  RunOnHost(TakeMax{{{Type::kFloat, 1}, 1, 1, {1, 1, 0, 1, 1}, {2, 2, 0, 6, 3}},
                    x.data(),
                    y.data(),
                    winners.data()},
            false);
  EXPECT_EQ(winners, (std::array{0, 3, 4}));
  EXPECT_TRUE(std::isnan(y[1]) && std::isnan(y[2]));
}

}  // namespace
}  // namespace tally::cuda
