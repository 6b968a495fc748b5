#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <variant>

#include "cuda/kernels/block.h"
#include "cuda/kernels/moves.h"
#include "cuda/kernels/slice.h"
#include "model/ops/function.h"
#include "model/ops/reduction.h"
#include "model/ops/scalars.h"
#include "model/ops/scorer.h"
#include "model/ops/strided.h"

// The kernels of the ops that only captured models have. Their floats are never bfloat16.
namespace tally::cuda {

struct MapOperand {
  Scalars array;  // If it is null, each number is 0.
  Strided places;

  template <typename T>
  TALLY_HOST_DEVICE T Get(int i) const {
    return array.data == nullptr ? 0 : array.Get<T>(places.At(i));
  }
};
using MapOperands = std::array<MapOperand, kMostOperands>;

struct MapEach : EachNumber {
  MapFunction function;
  bool is_of_floats;
  MapOperands x;
  Scalars y;

  template <typename T>
  TALLY_HOST_DEVICE void Write(int i) const {
    y.Set(i, Apply(function, x[0].Get<T>(i), x[1].Get<T>(i), x[2].Get<T>(i)));
  }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) { is_of_floats ? Write<float>(i) : Write<int64_t>(i); });
  }
};

// Writes one operand's gradient at each place to `places`, no two of which are the same.
struct MapGradient : EachNumber {
  MapFunction function;
  int operand;
  MapOperands x;
  const float* dy;
  Strided places;
  bool adds;
  float* to;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const float gradient = GradientOf(function, operand, x[0].Get<float>(i), x[1].Get<float>(i),
                                        x[2].Get<float>(i), dy[i]);
      float& sum = to[places.At(i)];
      sum = adds ? sum + gradient : gradient;
    });
  }
};

// A long line has a block, and a short one a thread. With `dy`, it goes backward, and `y` is dx;
// but the gradient of a plain sum is a MapEach.
struct ReduceLines {
  using Kind = Reduction::Kind;

  Reduction reduction;
  Scalars y;
  float* dy = nullptr;

  TALLY_HOST_DEVICE bool has_block_for_each() const {
    return reduction.lines.length >= kThreads && reduction.kind != Kind::kCumulativeSum;
  }
  int blocks() const {
    const int64_t count = reduction.lines.count();
    return has_block_for_each() ? static_cast<int>(count) : BlocksFor(count);
  }

  // `each(count, write)` shares out the calls of `write`.
  template <typename T, typename Order, typename Each>
  TALLY_HOST_DEVICE void Reduce(Order order, int64_t line, const Each& each) const {
    const auto write = [&](auto value) { each(1, [&](int64_t /*i*/) { y.Set(line, value); }); };
    if (reduction.kind == Kind::kSum) return write(reduction.Sum<T>(order, line));
    const int64_t first = reduction.ArgMax<T>(order, line);
    if (reduction.kind == Kind::kArgMax) return write(first);

    const int64_t length = reduction.lines.length;
    const float* x = static_cast<const float*>(reduction.x.data) + line * length;
    const auto power = [&](int64_t i) { return std::exp(x[i] - x[first]); };
    const double sum = order.Sum(length, power);
    if (dy == nullptr) return write(std::isinf(x[first]) ? x[first] : x[first] + std::log(sum));
    each(length, [&](int64_t i) { y.Set(line * length + i, dy[line] * power(i) / sum); });
  }

  template <typename T>
  TALLY_HOST_DEVICE void RunWith(Block block) const {
    if (has_block_for_each()) {
      return Reduce<T>(block, block.index(), [&](int64_t count, const auto& write) {
        block.ForThreads([&](int thread) {
          for (int64_t i = thread; i < count; i += kThreads) write(i);
        });
      });
    }
    block.ForIndices(static_cast<int>(reduction.lines.count()), [&](int line) {
      if (reduction.kind == Kind::kCumulativeSum) {
        const Reduction own{reduction.kind, reduction.lines,
                            dy == nullptr ? reduction.x : Scalars{dy}};
        return own.Accumulate<T>(line, /*reversed=*/dy != nullptr, y);
      }
      Reduce<T>(InOrder(), line, [](int64_t count, const auto& write) {
        for (int64_t i = 0; i < count; ++i) write(i);
      });
    });
  }

  TALLY_HOST_DEVICE void Run(Block block) const {
    reduction.x.element == ScalarType::kFloat ? RunWith<double>(block) : RunWith<int64_t>(block);
  }
};

// Its width counts words of 32 bits.
struct GatherRows : EachNumber {
  Gathering gather;
  const uint32_t* x;
  uint32_t* y;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const int64_t place = i / gather.width;
      const int64_t row = gather.RowOf(place / gather.count, place % gather.count);
      y[i] = row < 0 ? 0 : x[row * gather.width + i % gather.width];
    });
  }
};

// A thread has one column of every so many rows of a table, and goes through all of its indices.
struct GatherBackward {
  Gathering gather;
  const float* dy;
  float* dx;  // It adds to this.

  TALLY_HOST_DEVICE int64_t shares() const {
    constexpr int64_t kEnoughThreads = 1 << 14;
    return std::clamp<int64_t>(kEnoughThreads / (gather.tables * gather.width), 1, gather.rows);
  }
  TALLY_HOST_DEVICE int threads() const {
    return static_cast<int>(gather.tables * shares() * gather.width);
  }
  int blocks() const { return BlocksFor(threads()); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(threads(), [&](int thread) {
      const int64_t column = thread % gather.width;
      const int64_t share = thread / gather.width % shares();
      const int64_t table = thread / gather.width / shares();
      const int64_t first = table * gather.rows + gather.rows * share / shares();
      const int64_t end = table * gather.rows + gather.rows * (share + 1) / shares();
      for (int64_t i = 0; i < gather.count; ++i) {
        const int64_t row = gather.RowOf(table, i);
        if (row >= first && row < end)
          dx[row * gather.width + column] += dy[(table * gather.count + i) * gather.width + column];
      }
    });
  }
};

struct DrawUniform : EachNumber {
  Dropout key;
  const SliceArguments* slice;  // Null in evaluation.
  float* y;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      y[i] = slice == nullptr ? 0.5F : key.Draws(slice->step, slice->slice).Uniform(i);
    });
  }
};

struct ScoreObjective : EachNumber {
  int outputs;  // Of one example.
  const float* x;
  float* dx;  // May be null.
  Score* scores;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      scores[i] = Score::OfObjective(x[i], i % outputs);
      if (dx != nullptr) dx[i] = static_cast<float>(scores[i].weight);
    });
  }
};

using MapKernel = std::variant<MapEach, MapGradient, ReduceLines, GatherRows, GatherBackward,
                               DrawUniform, ScoreObjective>;

}  // namespace tally::cuda
