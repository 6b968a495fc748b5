#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <variant>

#include "cuda/kernels/block.h"
#include "cuda/kernels/columns.h"
#include "cuda/kernels/moves.h"
#include "cuda/kernels/norm.h"
#include "cuda/kernels/slice.h"

// Kernels that take each row of the last dimension by itself.
namespace tally::cuda {

// A block for each row.
struct EachRow {
  int rows;
  int width;

  int blocks() const { return rows; }
  TALLY_HOST_DEVICE int64_t StartOf(Block block) const { return int64_t{block.index()} * width; }

  template <typename Work>
  TALLY_HOST_DEVICE void ForColumns(Block block, const Work& work) const {
    block.ForThreads([&](int thread) {
      for (int column = thread; column < width; column += kThreads) work(column);
    });
  }
  template <typename Term>
  TALLY_HOST_DEVICE float Sum(Block block, const Term& term) const {
    return block.Reduce(width, 0.0F, term, [](float a, float b) { return a + b; });
  }
};

// Of a row's scores, of which some may be -infinity. If all are, so are their shares 0.
struct RowSoftmax {
  template <typename ScoreOf>
  TALLY_HOST_DEVICE static RowSoftmax Of(Block block, const EachRow& row, const ScoreOf& score) {
    constexpr float kNone = -std::numeric_limits<float>::infinity();
    float largest =
        block.Reduce(row.width, kNone, score, [](float a, float b) { return a < b ? b : a; });
    if (largest == kNone) largest = 0;
    return {largest, row.Sum(block, [&](int64_t i) { return std::exp(score(i) - largest); })};
  }
  TALLY_HOST_DEVICE float Share(float score) const {
    return sum == 0 ? 0 : std::exp(score - largest) / sum;
  }

  float largest;
  float sum;
};

struct RowNorm : EachRow {
  bool is_centered;
  const float* weight;
  Moments* moments;  // By row.
  Numbers x;
};

struct NormalizeRows : RowNorm {
  float eps;
  const float* bias;  // May be null.
  Numbers y;

  TALLY_HOST_DEVICE void Run(Block block) const {
    const int64_t start = StartOf(block);
    const auto count = static_cast<float>(width);
    const float mean =
        is_centered ? Sum(block, [&](int64_t i) { return x[start + i]; }) / count : 0;
    const float squares =
        Sum(block, [&](int64_t i) { return (x[start + i] - mean) * (x[start + i] - mean); });
    const Moments own = Moments::Of(mean, squares / count, eps);
    ForColumns(block, [&](int i) {
      if (i == 0) moments[block.index()] = own;
      y.Set(start + i,
            (x[start + i] - mean) * own.scale * weight[i] + (bias == nullptr ? 0 : bias[i]));
    });
  }
};

struct NormalizeRowsBackward : RowNorm {
  Numbers dy;
  Numbers dx;  // May be dy.

  TALLY_HOST_DEVICE void Run(Block block) const {
    const int64_t start = StartOf(block);
    const Moments own = moments[block.index()];
    const auto count = static_cast<float>(width);
    const auto standard = [&](int64_t i) { return (x[start + i] - own.mean) * own.scale; };
    const auto weighted = [&](int64_t i) { return dy[start + i] * weight[i]; };
    const float through_mean = is_centered ? Sum(block, weighted) / count : 0;
    const float through_scale =
        Sum(block, [&](int64_t i) { return weighted(i) * standard(i); }) / count;
    ForColumns(block, [&](int i) {
      dx.Set(start + i, own.scale * (weighted(i) - through_mean - standard(i) * through_scale));
    });
  }
};

// As SumGradients does, but with moments by row.
struct SumRowGradients : Columns {
  const Moments* moments;
  const void* x;
  const void* dy;
  Sums* to;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    const auto add = [&](Place place, P& plain, P& weighted) {
      Walk(place, [&](int64_t i) {
        const Moments own = moments[static_cast<int>(i) / packs()];
        const P by = P::Load(dy, i);
        const P in = P::Load(x, i);
        for (int k = 0; k < P::kWidth; ++k) {
          plain[k] += by[k];
          weighted[k] += by[k] * ((in[k] - own.mean) * own.scale);
        }
      });
    };
    Add<P>(block, to, add, [](Place /*place*/, int /*channel*/, Sums sums) { return sums; });
  }
};

// A thread for each pair. `to` may be `from`.
struct Rotate : EachNumber {
  int positions;
  int pairs;  // In a row,
  int half;   // and in a head.
  const float* rotations;
  float sense;
  Numbers from;
  Numbers to;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const int angle = i / pairs % positions * 2 * half + i % half;
      const float cosine = rotations[angle];
      const float sine = rotations[angle + half] * sense;
      const int at = i / half * 2 * half + i % half;
      const float first = from[at];
      const float second = from[at + half];
      to.Set(at, first * cosine - second * sine);
      to.Set(at + half, second * cosine + first * sine);
    });
  }
};

// Both directions of `softmax`. `to` may be `from`.
struct SoftmaxRows : EachRow {
  Numbers from;
  Numbers to;
  Numbers y;  // Null going forward.

  TALLY_HOST_DEVICE void Run(Block block) const {
    const int64_t start = StartOf(block);
    const auto in = [&](int64_t i) { return from[start + i]; };
    if (y.data == nullptr) {
      const RowSoftmax softmax = RowSoftmax::Of(block, *this, in);
      return ForColumns(block, [&](int i) { to.Set(start + i, softmax.Share(in(i))); });
    }
    const float mean = Sum(block, [&](int64_t i) { return y[start + i] * in(i); });
    ForColumns(block, [&](int i) { to.Set(start + i, y[start + i] * (in(i)-mean)); });
  }
};

// The cross-entropy of a chunk of positions.
struct ScorePositions : EachRow {
  int first;  // Of the slice's positions.
  const SliceArguments* slice;
  const float* logits;
  Numbers gradient;  // May be null.
  Score* scores;

  TALLY_HOST_DEVICE void Run(Block block) const {
    const float* own = logits + StartOf(block);
    const int label = slice->labels[first + block.index()];
    const RowSoftmax softmax = RowSoftmax::Of(block, *this, [&](int64_t i) { return own[i]; });
    const float ahead = Sum(block, [&](int64_t i) {
      return own[i] > own[label] || (own[i] == own[label] && i < label) ? 1.0F : 0.0F;
    });
    ForColumns(block, [&](int i) {
      if (gradient.data != nullptr)
        gradient.Set(StartOf(block) + i, softmax.Share(own[i]) - (i == label ? 1.0F : 0.0F));
      if (i > 0) return;
      scores[first + block.index()] = {double{softmax.largest} - own[label] + std::log(softmax.sum),
                                       ahead == 0 ? 1.0 : 0.0, 1};
    });
  }
};

using RowKernel = std::variant<NormalizeRows, NormalizeRowsBackward, SumRowGradients, Rotate,
                               ScorePositions, SoftmaxRows>;

}  // namespace tally::cuda
