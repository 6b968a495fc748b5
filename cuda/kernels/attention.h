#pragma once

#include <cstdint>
#include <limits>

#include "cuda/kernels/block.h"
#include "cuda/kernels/moves.h"
#include "cuda/kernels/rows.h"
#include "model/ops/attention_shape.h"
#include "model/ops/dropout.h"

// What attention needs besides products. For those, its operands lie as
// [example][head][position][width], with keys and values repeated for each head of a group.
namespace tally::cuda {

// An operand where the graph has it.
struct Heads {
  AttentionShape::Operand operand;
  int positions;
  int heads;
  int group;  // How many of `heads` share one of the operand's.
  int width;
  Numbers numbers;

  TALLY_HOST_DEVICE int64_t At(int example, int position, int own_head, int feature) const {
    return (example * positions + position) * operand.row + operand.offset + own_head * width +
           feature;
  }
};

struct SplitHeads : EachNumber {
  Heads from;
  Numbers to;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const int row = i / from.width;
      const int matrix = row / from.positions;
      to.Set(i, from.numbers[from.At(matrix / from.heads, row % from.positions,
                                     matrix % from.heads / from.group, i % from.width)]);
    });
  }
};

// The reverse, which adds up each group. It has a thread for each number that it writes.
struct JoinHeads : EachNumber {
  Numbers from;
  Heads to;

  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size, [&](int i) {
      const int own_heads = to.heads / to.group;
      const int matrix = to.positions * to.width;
      const int group = i / matrix;
      float sum = 0;
      for (int member = 0; member < to.group; ++member)
        sum += from[(group * to.group + member) * matrix + i % matrix];
      to.numbers.Set(
          to.At(group / own_heads, i % matrix / to.width, group % own_heads, i % to.width), sum);
    });
  }
};

// Makes the shares of a tile of [example][head][query][key], after dropout. Going backward it also
// takes their gradient back to the products of queries and keys.
struct ShareKeys : EachRow {
  AttentionShape shape;
  int first;  // Of the tile's queries,
  int queries;
  float scale;
  const bool* masks;  // May be null.
  Dropout dropout;
  const SliceArguments* slice;  // Null without dropout.
  const float* products;
  Numbers shares;
  const float* by_shares;  // Null going forward.
  Numbers by_products;

  TALLY_HOST_DEVICE void Run(Block block) const {
    const int64_t start = StartOf(block);
    const int query = first + block.index() % queries;
    const int64_t head = block.index() / queries % shape.heads;
    const int64_t example = block.index() / queries / shape.heads;
    const auto score = [&](int64_t key) {
      return shape.Sees(masks, example, query, key) ? products[start + key] * scale
                                                    : -std::numeric_limits<float>::infinity();
    };
    const Random draws =
        slice == nullptr ? dropout.Draws(0, 0) : dropout.Draws(slice->step, slice->slice);
    const auto kept = [&](int64_t key) {
      if (slice == nullptr) return 1.0F;
      return dropout.Keeps(draws, shape.PositionOf(example, head, query, key)) ? dropout.scale()
                                                                               : 0.0F;
    };
    const RowSoftmax softmax = RowSoftmax::Of(block, *this, score);
    const auto gradient = [&](int64_t key) { return by_shares[start + key] * kept(key); };
    const float mean = by_shares == nullptr ? 0 : Sum(block, [&](int64_t key) {
      return softmax.Share(score(key)) * gradient(key);
    });
    ForColumns(block, [&](int key) {
      const float share = softmax.Share(score(key));
      shares.Set(start + key, share * kept(key));
      if (by_shares != nullptr)
        by_products.Set(start + key, share * (gradient(key) - mean) * scale);
    });
  }
};

}  // namespace tally::cuda
