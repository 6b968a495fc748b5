#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "cuda/kernels/block.h"
#include "cuda/kernels/columns.h"
#include "cuda/kernels/elementwise.h"
#include "cuda/kernels/pack.h"

// Batch norm and group norm. A *group* is some neighbouring columns of one matrix, which share
// their moments: for batch norm, one channel of the whole slice. Each direction takes three
// kernels: sums over parts of each column, the groups' totals, and a pass that writes.
namespace tally::cuda {

struct Moments {
  float mean;
  float scale;  // What makes the variance 1.

  TALLY_HOST_DEVICE static Moments Of(float mean, float variance, float eps) {
    return {mean, 1 / std::sqrt(variance + eps)};
  }
};

// What a group's gradient loses because its moments follow its values.
struct GradientCorrection {
  float through_mean;
  float through_scale;
};

struct Norm {
  int width;            // Columns in a group.
  Moments* moments;     // By group.
  const float* weight;  // By channel. Both are null if the norm has no tensors.
  const float* bias;

  struct Channel : Moments {
    float weight;
    float bias;

    TALLY_HOST_DEVICE float Standardize(float x) const { return (x - mean) * scale; }
    TALLY_HOST_DEVICE float Forward(float x) const { return Standardize(x) * weight + bias; }
  };

  TALLY_HOST_DEVICE float WeightOf(int channel) const {
    return weight == nullptr ? 1 : weight[channel];
  }
  TALLY_HOST_DEVICE int GroupOf(const Columns& columns, int matrix, int channel) const {
    return (matrix * columns.channels + channel) / width;
  }
  template <typename P>
  TALLY_HOST_DEVICE auto ChannelsAt(const Columns& columns, Columns::Place place) const {
    std::array<Channel, P::kWidth> channels;
    for (int k = 0; k < P::kWidth; ++k) {
      const int channel = place.pack * P::kWidth + k;
      channels[k] = {moments[GroupOf(columns, place.matrix, channel)], WeightOf(channel),
                     bias == nullptr ? 0 : bias[channel]};
    }
    return channels;
  }
};

// Of the values that have these sums, and sums of squares.
struct MeanAndVariance {
  TALLY_HOST_DEVICE MeanAndVariance(Sums sums, double count)
      : mean(static_cast<float>(sums.first / count)),
        variance(static_cast<float>((sums.second - sums.first * sums.first / count) / count)) {
    if (variance < 0) variance = 0;
  }

  float mean;
  float variance;
};

// Sums x and its square. Floats would lose a small variance beside a large mean, so a part adds up
// its distances from some row's value.
struct SumValues : Columns {
  const void* x;
  Sums* to;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    // Any row will do; but always the first would always be an image's corner.
    const auto pivot_of = [&](Place place) {
      const auto row = static_cast<int>((place.part + 1U) * 1000003U % rows);
      return (int64_t{place.matrix} * rows + row) * packs() + place.pack;
    };
    const auto add = [&](Place place, P& distances, P& squares) {
      const P pivot = P::Load(x, pivot_of(place));
      Walk(place, [&](int64_t i) {
        const P values = P::Load(x, i);
        for (int k = 0; k < P::kWidth; ++k) {
          const float distance = values[k] - pivot[k];
          distances[k] += distance;
          squares[k] += distance * distance;
        }
      });
    };
    Add<P>(block, to, add, [&](Place place, int channel, Sums sums) {
      const double pivot = Numbers{const_cast<void*>(x),
                                   format.type}[pivot_of(place) * P::kWidth + channel % P::kWidth];
      const double pivots = pivot * RowsOf(place.part);
      return Sums{sums.first + pivots, sums.second + pivot * (2 * sums.first + pivots)};
    });
  }
};

// Also writes the slice's contribution to the running statistics, as proto/plan.proto defines it.
struct MeasureBatch : ChannelTotals {
  float eps;
  float examples;
  Moments* moments;
  float* running_mean;
  float* running_var;
  float* batches;  // A counter, of two floats.

  TALLY_HOST_DEVICE void Run(Block block) const {
    ForTotals(block, [&](int channel, Sums total) {
      const auto count = static_cast<float>(columns.rows);
      const MeanAndVariance statistics(total, columns.rows);
      moments[channel] = Moments::Of(statistics.mean, statistics.variance, eps);
      const bool absent = columns.rows == 1;
      running_mean[channel] = absent ? -0.0F : examples * statistics.mean;
      running_var[channel] =
          absent ? -0.0F : examples * (count / (count - 1) * statistics.variance);
      if (channel == 0) batches[0] = batches[1] = absent ? -0.0F : 0.0F;
    });
  }
};

struct LoadRunningMoments {
  int channels;
  const float* running_mean;
  const float* running_var;
  float eps;
  Moments* moments;

  int blocks() const { return BlocksFor(channels); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(channels, [&](int channel) {
      moments[channel] = Moments::Of(running_mean[channel], running_var[channel], eps);
    });
  }
};

// The second half of a sum over each group of each example, with a block for each.
struct GroupTotals {
  Columns columns;
  Norm norm;
  const Sums* partials;

  int blocks() const { return columns.matrices * (columns.channels / norm.width); }
  TALLY_HOST_DEVICE double count() const { return static_cast<double>(columns.rows) * norm.width; }

  // Calls `use(total)` once. `factor(channel)` weights each column.
  template <typename Factor, typename Use>
  TALLY_HOST_DEVICE void WithTotal(Block block, const Factor& factor, const Use& use) const {
    const int groups = columns.channels / norm.width;
    const int64_t first_strip = block.index() / groups * columns.parts;
    const auto term = [&](int64_t i) {
      const auto channel = static_cast<int>(block.index() % groups * norm.width + i % norm.width);
      const Sums sums = partials[(first_strip + i / norm.width) * columns.channels + channel];
      return Sums{factor(channel) * sums.first, factor(channel) * sums.second};
    };
    const Sums total = block.Reduce(int64_t{columns.parts} * norm.width, Sums{}, term,
                                    [](Sums a, Sums b) { return a + b; });
    block.ForThreads([&](int thread) {
      if (thread == 0) use(total);
    });
  }
};

struct MeasureGroups : GroupTotals {
  float eps;

  TALLY_HOST_DEVICE void Run(Block block) const {
    WithTotal(
        block, [](int /*channel*/) { return 1.0; },
        [&](Sums total) {
          const MeanAndVariance statistics(total, count());
          norm.moments[block.index()] = Moments::Of(statistics.mean, statistics.variance, eps);
        });
  }
};

struct Normalize : Columns {
  Norm norm;
  const void* x;
  const void* addend;  // May be null.
  bool relu;
  void* y;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    ForPlaces(block, [&](Place place) {
      const auto own = norm.ChannelsAt<P>(*this, place);
      Walk(place, [&](int64_t i) {
        const P in = P::Load(x, i);
        const P more = addend == nullptr ? P{} : P::Load(addend, i);
        P::Of([&](int k) {
          const float sum = own[k].Forward(in[k]) + more[k];
          return relu ? Relu().Forward(sum) : sum;
        }).Store(y, i);
      });
    });
  }
};

// Sums dy, and dy times the standardised x. First it takes dy back through a ReLU, if there is one.
// A product's bias uses it too, without x.
struct SumGradients : Columns {
  Norm norm;
  const void* x;  // May be null.
  const void* dy;
  bool relu;
  const void* y;  // The ReLU's output. If null, that is computed from x, which spares a read.
  void* passed;   // Unless null, it gets what has come back through the ReLU. It may be dy.
  Sums* to;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    const auto add = [&](Place place, P& plain, P& weighted) {
      std::array<Norm::Channel, P::kWidth> own{};
      if (x != nullptr) own = norm.ChannelsAt<P>(*this, place);
      Walk(place, [&](int64_t i) {
        P by = P::Load(dy, i);
        const P in = x == nullptr ? P{} : P::Load(x, i);
        const P out = y == nullptr ? P{} : P::Load(y, i);
        for (int k = 0; k < P::kWidth; ++k) {
          if (relu) by[k] = Relu().Backward(y == nullptr ? own[k].Forward(in[k]) : out[k], by[k]);
          plain[k] += by[k];
          weighted[k] += by[k] * own[k].Standardize(in[k]);
        }
        if (passed != nullptr) by.Store(passed, i);
      });
    };
    Add<P>(block, to, add, [](Place /*place*/, int /*channel*/, Sums sums) { return sums; });
  }
};

// From SumGradients. Any of these may be null.
struct AffineGradients : ChannelTotals {
  float* bias_gradient;
  float* weight_gradient;
  // For batch norm, whose groups these totals are.
  const float* weight;
  GradientCorrection* correction;

  TALLY_HOST_DEVICE void Run(Block block) const {
    ForTotals(block, [&](int channel, Sums total) {
      if (bias_gradient != nullptr) bias_gradient[channel] = static_cast<float>(total.first);
      if (weight_gradient != nullptr) weight_gradient[channel] = static_cast<float>(total.second);
      if (correction == nullptr) return;
      correction[channel] = {static_cast<float>(weight[channel] * total.first / columns.rows),
                             static_cast<float>(weight[channel] * total.second / columns.rows)};
    });
  }
};

struct MeasureCorrection : GroupTotals {
  GradientCorrection* correction;

  TALLY_HOST_DEVICE void Run(Block block) const {
    WithTotal(
        block, [&](int channel) { return double{norm.WeightOf(channel)}; },
        [&](Sums total) {
          correction[block.index()] = {static_cast<float>(total.first / count()),
                                       static_cast<float>(total.second / count())};
        });
  }
};

struct NormalizeBackward : Columns {
  Norm norm;
  const GradientCorrection*
      correction;  // Null for a frozen layer, whose moments do not depend on x.
  const void* x;
  const void* dy;
  bool relu;  // If so, its output is computed from x.
  void* dx;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    ForPlaces(block, [&](Place place) {
      const auto own = norm.ChannelsAt<P>(*this, place);
      std::array<GradientCorrection, P::kWidth> lost{};
      for (int k = 0; k < P::kWidth; ++k) {
        if (correction != nullptr)
          lost[k] = correction[norm.GroupOf(*this, place.matrix, place.pack * P::kWidth + k)];
      }
      Walk(place, [&](int64_t i) {
        const P in = P::Load(x, i);
        const P by = P::Load(dy, i);
        P::Of([&](int k) {
          const float passed = relu ? Relu().Backward(own[k].Forward(in[k]), by[k]) : by[k];
          return own[k].scale * (passed * own[k].weight - lost[k].through_mean -
                                 own[k].Standardize(in[k]) * lost[k].through_scale);
        }).Store(dx, i);
      });
    });
  }
};

}  // namespace tally::cuda
