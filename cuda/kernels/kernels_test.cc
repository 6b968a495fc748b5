// Runs every kernel's body forwards and backwards through its indices, on arrays of just the right
// size, under AddressSanitizer. Whether they compute the right thing is for tests/conformance.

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
  T* Blank(int count) {
    return reinterpret_cast<T*>(arrays_.emplace_back(count * sizeof(T)).data());
  }
  // In eighths, so that there are ties.
  float* Drawn(int count, float least = -1) {
    float* floats = Blank(count);
    const Random random(arrays_.size(), Random::Purpose::kProbe, {});
    for (int i = 0; i < count; ++i) floats[i] = least + static_cast<float>(random.Bits(i) % 16) / 8;
    return floats;
  }

  void Run(int count, const Kernel& kernel) {
    const auto before = arrays_;
    for (int i = 0; i < count; ++i) {
      std::visit([&](const auto& body) { body(backwards_ ? count - 1 - i : i); }, kernel);
    }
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

template <typename Function>
void RunActivation(Bench& bench, int size) {
  float* value = bench.Drawn(size);
  float* gradient = bench.Drawn(size);
  bench.Run(size, Activate<Function>{value, value});
  bench.Run(size, ActivateBackward<Function>{value, gradient, gradient});
}

void RunElementwise(Bench& bench, int examples, Image image) {
  const int size = examples * image.size();
  float* value = bench.Blank(size);
  bench.Run(size, Fill{2, value});
  bench.Run(size, ToChannelsFirst{image, bench.Drawn(size), value});
  bench.Run(size, Sum{value, bench.Drawn(size), value});
  bench.Run(size, RoundedSum{value, bench.Drawn(size), value});
  bench.Run(size, AddBias{image, bench.Drawn(image.channels), value});
  bench.Run(size, Drop{image, Random(1, Random::Purpose::kDropout, {}), 0.5F, value, value});
  RunActivation<Relu>(bench, size);
  RunActivation<Tanh>(bench, size);
  RunActivation<Sigmoid>(bench, size);
  RunActivation<Gelu>(bench, size);
}

ChannelSums RunSums(Bench& bench, Image image, int count, const float* values,
                    const float* factors) {
  const int parts = ChannelSums::PartsFor(count);
  const ChannelSums sums{image, count, parts, bench.Blank<Sums>(image.channels * parts)};
  bench.Run(image.channels * parts, SumParts{sums, values, factors});
  return sums;
}

void RunGroupNorm(Bench& bench, int examples, Image image, int width) {
  const int size = examples * image.size();
  const int count = examples * image.channels / width;
  const float* x = bench.Drawn(size);
  const float* dy = bench.Drawn(size);
  auto* moments = bench.Blank<Moments>(count);
  auto* feedback = bench.Blank<Feedback>(count);
  const Grouping groups{image, width, moments, bench.Drawn(image.channels)};
  const Image by_group{count, width, image.pixels()};
  bench.Run(count,
            MeasureMoments{RunSums(bench, by_group, by_group.pixels(), x, x), 1e-5F, moments});
  bench.Run(size, NormalizeGroups{groups, bench.Drawn(image.channels), x, bench.Blank(size)});
  const ChannelSums planes =
      RunSums(bench, {count * width, 1, image.pixels()}, image.pixels(), dy, x);
  bench.Run(image.channels, GroupAffineGradients{groups, planes, bench.Blank(image.channels),
                                                 bench.Blank(image.channels)});
  bench.Run(count, MeasureFeedback{groups, planes, feedback});
  bench.Run(size, NormalizeGroupsBackward{groups, feedback, x, dy, bench.Blank(size)});
}

void RunBatchNorm(Bench& bench, int examples, Image image) {
  const int size = examples * image.size();
  const int channels = image.channels;
  const int count = examples * image.pixels();
  const auto sum = [&](const float* values, const float* factors) {
    return RunSums(bench, image, count, values, factors);
  };
  const float* x = bench.Drawn(size);
  const float* dy = bench.Drawn(size);
  const float* weight = bench.Drawn(channels);
  float* to_weight = bench.Blank(channels);
  float* to_bias = bench.Blank(channels);
  auto* moments = bench.Blank<Moments>(channels);
  bench.Run(channels, StoreSums{sum(dy, dy), bench.Blank(channels)});
  bench.Run(channels, RecallMoments{bench.Drawn(channels), bench.Drawn(channels, 0), 1e-5F,
                                    bench.Blank<Moments>(channels)});
  bench.Run(channels, MeasureMoments{sum(x, x), 1e-5F, moments});
  bench.Run(size, Normalize{image, moments, weight, bench.Drawn(channels), x, bench.Blank(size)});
  bench.Run(channels, ReportMoments{moments, 2, 1.5F, bench.Blank(channels), bench.Blank(channels),
                                    bench.Drawn(1)});
  bench.Run(channels, AffineGradients{sum(dy, x), moments, to_weight, to_bias});
  bench.Run(size, NormalizeBackward{image, static_cast<float>(count), moments, weight, to_weight,
                                    to_bias, x, dy, bench.Blank(size)});
  bench.Run(size, RescaleBackward{image, moments, weight, dy, bench.Blank(size)});
}

void RunPooling(Bench& bench, int examples, Image image, int kernel, int stride) {
  const auto axis = [&](int inputs) {
    if (kernel == 0) return Axis{0, 0, 0, inputs, /*outputs=*/3};
    const int padding = kernel / 2;
    return Axis{kernel, stride, padding, inputs, (inputs + 2 * padding - kernel) / stride + 1};
  };
  const Axis rows = axis(image.height);
  const Axis columns = axis(image.width);
  const int inputs = examples * image.size();
  const int outputs = examples * image.channels * rows.outputs * columns.outputs;
  auto* winners = bench.Blank<int32_t>(outputs);
  bench.Run(outputs, TakeMax{rows, columns, bench.Drawn(inputs), bench.Blank(outputs), winners});
  bench.Run(inputs,
            TakeMaxBackward{rows, columns, winners, bench.Drawn(outputs), bench.Blank(inputs)});
  bench.Run(outputs, Average{rows, columns, bench.Drawn(inputs), bench.Blank(outputs)});
  bench.Run(inputs, AverageBackward{rows, columns, bench.Drawn(outputs), bench.Blank(inputs)});
}

void RunLosses(Bench& bench, int examples, int width) {
  const int size = examples * width;
  auto* labels = bench.Blank<int32_t>(examples);
  labels[examples - 1] = width - 1;
  const auto run = [&](Scorer::Loss loss, const int32_t* classes, const float* values) {
    bench.Run(examples, Scorer{loss, width, bench.Drawn(size), classes, values, bench.Blank(size),
                               bench.Blank<Score>(examples), 0.1, bench.Drawn(width, 1)});
  };
  run(Scorer::Loss::kCrossEntropy, labels, nullptr);
  run(Scorer::Loss::kBinaryCrossEntropy, labels, nullptr);
  run(Scorer::Loss::kBinaryCrossEntropy, nullptr, bench.Drawn(size, 0));
  run(Scorer::Loss::kSquaredError, nullptr, bench.Drawn(size));
}

Bench RunAll(bool backwards) {
  Bench bench(backwards);
  for (const int examples : {1, 5}) {
    for (const Image image : {Image{1, 1, 1}, Image{7, 1, 1}, Image{3, 7, 4}}) {
      RunElementwise(bench, examples, image);
      RunBatchNorm(bench, examples, image);
      RunPooling(bench, examples, image, /*kernel=*/3, /*stride=*/1);
      RunPooling(bench, examples, image, /*kernel=*/2, /*stride=*/3);
      RunPooling(bench, examples, image, /*kernel=*/0, /*stride=*/0);
      for (const int width : {1, image.channels}) RunGroupNorm(bench, examples, image, width);
      RunLosses(bench, examples, image.channels);
    }
  }
  return bench;
}

TEST(Kernels, StayWithinTheirArraysAndGiveTheSameBitsInEitherOrder) {
  const Bench forwards = RunAll(/*backwards=*/false);
  EXPECT_TRUE(forwards.arrays() == RunAll(/*backwards=*/true).arrays());
  for (size_t kind = 0; kind < forwards.changed().size(); ++kind) {
    EXPECT_TRUE(forwards.changed()[kind]) << "kind " << kind << " of Kernel is not run here";
  }
}

TEST(Kernels, AnIndexTooManyIsCaught) {
  Bench bench(/*backwards=*/false);
  EXPECT_DEATH(bench.Run(4, Fill{1, bench.Blank(3)}), "heap-buffer-overflow");
}

TEST(Kernels, NanIsNotLostOnTheWayToTheLoss) {
  EXPECT_TRUE(std::isnan(Relu().Forward(NAN)));
  const std::array<float, 3> x{1, NAN, 2};
  float y = 0;
  int32_t winner = 0;
  TakeMax{{1, 1, 0, 1, 1}, {3, 1, 0, 3, 1}, x.data(), &y, &winner}(0);
  EXPECT_TRUE(std::isnan(y));
}

}  // namespace
}  // namespace tally::cuda
