#pragma once

#include <cstdint>

#include "common/numbers/bfloat16.h"
#include "cuda/kernels/block.h"
#include "cuda/kernels/elementwise.h"
#include "cuda/kernels/pack.h"
#include "model/ops/dropout.h"
#include "model/ops/scorer.h"

// A CUDA graph has its addresses built in. These kernels tie one to the batch, the weights and the
// gradient of the slice at hand.
namespace tally::cuda {

struct SliceArguments {
  const float* inputs;
  const int32_t* labels;  // One of these two is null.
  const float* values;
  const float* weights;  // A flat vector. Null if the lane has read this version already.
  bool rounds_weights;   // As `wire: bf16` would have on their way.
  float* gradient;
  const int64_t* tokens;
  // These key its random choices.
  int64_t step;
  int64_t slice;
  const float* rows;
};

// Both directions of dropout. It may work in place.
struct Drop : Extent {
  Dropout dropout;
  const SliceArguments* slice;  // Null going backward, when `kept` has been drawn.
  bool* kept;
  const void* from;
  void* to;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(packs, [&](int i) {
      bool* own = kept + int64_t{i} * P::kWidth;
      if (slice != nullptr) {
        const Random draws = dropout.Draws(slice->step, slice->slice);
        for (int k = 0; k < P::kWidth; ++k) own[k] = dropout.Keeps(draws, i * P::kWidth + k);
      }
      const P in = P::Load(from, i);
      P::Of([&](int k) { return in[k] * (own[k] ? dropout.scale() : 0); }).Store(to, i);
    });
  }
};

struct ReadInputs : Extent {
  const SliceArguments* slice;
  void* to;

  template <typename P>
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(packs, [&](int i) {
      const auto floats = Pack<float, P::kWidth>::Load(slice->inputs, i);
      P::Of([&](int k) { return floats[k]; }).Store(to, i);
    });
  }
};

// A lane's copy of a tensor, or of its gradient. The flat vector has a filter as PyTorch does,
// [channel][tap], and the copy as [tap][channel].
struct TensorCopy {
  int first_block;
  int64_t offset;  // In the flat vector.
  int64_t size;
  int64_t channels;
  int64_t taps;
  bool stays_exact;  // On any wire.
  Numbers numbers;
};

struct ReadWeights {
  Table<TensorCopy> tensors;
  const SliceArguments* slice;

  int blocks() const { return tensors.blocks; }
  TALLY_HOST_DEVICE void Run(Block block) const {
    if (slice->weights == nullptr) return;
    const TensorCopy copy = tensors.entries[tensors.EntryOf(block)];
    const float* flat = slice->weights + copy.offset;
    const bool rounds = slice->rounds_weights && !copy.stays_exact;
    block.ForThreads([&](int thread) {
      Table<TensorCopy>::ForShare(block, thread, copy, copy.size, [&](int64_t i) {
        const float weight = flat[BeforeTransposing(i, copy.taps, copy.channels)];
        copy.numbers.Set(i, rounds ? RoundToBfloat16(weight) : weight);
      });
    });
  }
};

struct WriteGradients {
  Table<TensorCopy> tensors;
  const SliceArguments* slice;

  int blocks() const { return tensors.blocks; }
  TALLY_HOST_DEVICE void Run(Block block) const {
    const TensorCopy copy = tensors.entries[tensors.EntryOf(block)];
    float* flat = slice->gradient + copy.offset;
    block.ForThreads([&](int thread) {
      Table<TensorCopy>::ForShare(block, thread, copy, copy.size, [&](int64_t i) {
        flat[i] = copy.numbers[BeforeTransposing(i, copy.channels, copy.taps)];
      });
    });
  }
};

// A block for each example.
struct ScoreExamples {
  int examples;
  Scorer scorer;  // Without its targets.
  const SliceArguments* slice;
  Score* scores;

  int blocks() const { return examples; }
  TALLY_HOST_DEVICE void Run(Block block) const {
    Scorer whole = scorer;
    whole.labels = slice->labels;
    whole.values = slice->values;
    const Score score = whole(block.index(), block);
    block.ForThreads([&](int thread) {
      if (thread == 0) scores[block.index()] = score;
    });
  }
};

}  // namespace tally::cuda
