#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "common/numbers/bfloat16.h"
#include "cuda/kernels/block.h"
#include "cuda/kernels/pack.h"
#include "server/optimizer/update_rules.h"

// The sum tree and the optimizers. These give the host's bits. `rounds` is for `wire: bf16`.
namespace tally::cuda {

TALLY_HOST_DEVICE inline float AddNodes(float left, float right, bool rounds) {
  return rounds ? RoundToBfloat16(RoundToBfloat16(left) + RoundToBfloat16(right)) : left + right;
}

TALLY_HOST_DEVICE inline float RootAt(RootFloats root, int64_t i, bool rounds) {
  if (root.right != nullptr) return AddNodes(root.left[i], root.right[i], rounds);
  return rounds ? RoundToBfloat16(root.left[i]) : root.left[i];
}

// Over a range whose bounds are aligned as the layout's are. It may work in place.
struct SumNodes {
  using P = Pack<float, Format::kWide>;

  int64_t size;
  const float* left;
  const float* right;
  bool rounds;
  float* to;

  int blocks() const { return BlocksFor(size / P::kWidth); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForThreads([&](int thread) {
      const int64_t i = int64_t{block.index()} * kThreads + thread;
      if (i >= size / P::kWidth) return;
      const P a = P::Load(left, i);
      const P b = P::Load(right, i);
      P::Of([&](int k) { return AddNodes(a[k], b[k], rounds); }).Store(to, i);
    });
  }
};

// Of an update that is whole, the host has made the new weights, and only their average is left.
struct UpdateSegments {
  struct Entry {
    int first_block;
    SegmentUpdate update;
  };

  Table<Entry> segments;
  bool rounds;
  // By segment, in pinned memory: set if a new weight is not finite, and otherwise left alone.
  uint8_t* not_finite;

  int blocks() const { return segments.blocks; }
  TALLY_HOST_DEVICE void Run(Block block) const {
    const int segment = segments.EntryOf(block);
    const Entry& entry = segments.entries[segment];
    const SegmentUpdate& update = entry.update;
    block.ForThreads([&](int thread) {
      const auto for_share = [&](const auto& work) {
        Table<Entry>::ForShare(block, thread, entry, update.size, work);
      };
      if (update.kind == SegmentUpdate::Kind::kKeep) {
        for_share([&](int64_t i) { update.new_weights[i] = update.weights[i]; });
      } else if (update.kind == SegmentUpdate::Kind::kIncrement && thread == 0) {
        update.Increment();
      }
      const RootFloats sum = update.sum;
      const bool finite = update.Run([&](const auto& step) {
        bool all = true;
        for_share([&](int64_t i) { all = step(i, RootAt(sum, i, rounds)) && all; });
        return all;
      });
      if (!finite) not_finite[segment] = 1;
      if (update.ema.after == nullptr) return;
      // Each thread reads only the new weights that it has written.
      if (update.kind != SegmentUpdate::Kind::kIncrement) {
        for_share([&](int64_t i) { update.Follow(i); });
      } else if (thread == 0) {
        for (int64_t i = 0; i < update.size; ++i) update.Follow(i);
      }
    });
  }
};

// A block for each segment. All its threads fetch and square, and a few add in the host's order.
struct SumSquares {
  struct Entry {
    RootFloats sum;
    int64_t size;
  };

  int count;
  const Entry* segments;
  bool rounds;
  double* to;

  int blocks() const { return count; }
  TALLY_HOST_DEVICE void Run(Block block) const {
    constexpr int kTile = 8 * kThreads;
    struct SharedSums {
      std::array<double, kTile> squares;
      std::array<double, kSquareParts> parts;
    };
    SharedSums& shared = block.Shared<SharedSums>();
    const Entry segment = segments[block.index()];
    const auto square = [&](int64_t i) {
      const double value = RootAt(segment.sum, i, rounds);
      return value * value;
    };
    block.Phase([&](int thread) {
      if (thread < kSquareParts) shared.parts[thread] = 0;
    });
    const int64_t whole = segment.size / kSquareParts * kSquareParts;
    for (int64_t lo = 0; lo < whole; lo += kTile) {
      const auto size = static_cast<int>(std::min(whole - lo, int64_t{kTile}));
      block.Phase([&](int thread) {
        for (int i = thread; i < size; i += kThreads) shared.squares[i] = square(lo + i);
      });
      block.Phase([&](int thread) {
        if (thread >= kSquareParts) return;
        double part = shared.parts[thread];
        for (int i = thread; i < size; i += kSquareParts) part += shared.squares[i];
        shared.parts[thread] = part;
      });
    }
    block.ForThreads([&](int thread) {
      if (thread > 0) return;
      double total = shared.parts[0];
      for (int64_t i = whole; i < segment.size; ++i) total += square(i);
      for (int part = 1; part < kSquareParts; ++part) total += shared.parts[part];
      to[block.index()] = total;
    });
  }
};

}  // namespace tally::cuda
