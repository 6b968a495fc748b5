#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cuda/kernels/block.h"
#include "cuda/kernels/pack.h"

// Work that is the same for all pixels of a channel. A value is seen as matrices with a row for
// each pixel and a column for each channel: one for the whole slice, or one for each example.
//
// A thread keeps to one pack of columns, so it holds their constants in registers, and its
// neighbours read the rest of the row. The order of every sum follows from the shape alone.
namespace tally::cuda {

struct Sums {
  double first;
  double second;

  TALLY_HOST_DEVICE Sums operator+(const Sums& other) const {
    return {first + other.first, second + other.second};
  }
};

struct Columns {
  Format format;
  int matrices;
  int rows;
  int channels;
  int parts;  // Blocks that share a column.

  // Where a thread works.
  struct Place {
    int matrix;
    int part;
    int pack;  // In a row. Past its end, the thread is idle.
    int row;   // In the block's rectangle of threads.
  };

  static Columns Of(Type type, int64_t matrices, int64_t rows, int64_t channels) {
    constexpr int kMostBlocks = 1024;  // Some for each of an H100's SMs.
    constexpr int kLeastRows = 4;      // For a thread.
    Columns columns{Format::For(type, channels), static_cast<int>(matrices), static_cast<int>(rows),
                    static_cast<int>(channels), 1};
    columns.parts = std::clamp(BlocksFor(rows, columns.down() * kLeastRows), 1,
                               std::max(1, kMostBlocks / columns.blocks()));
    return columns;
  }

  TALLY_HOST_DEVICE int packs() const { return channels / format.width; }
  // A block's threads, as a rectangle.
  TALLY_HOST_DEVICE int across() const { return std::min(packs(), 32); }
  TALLY_HOST_DEVICE int down() const { return kThreads / across(); }
  TALLY_HOST_DEVICE int tiles() const { return BlocksFor(packs(), across()); }
  int blocks() const { return matrices * parts * tiles(); }
  // Of the sums that Add leaves: [matrix][part][channel].
  int64_t partial_bytes() const { return int64_t{sizeof(Sums)} * matrices * parts * channels; }

  TALLY_HOST_DEVICE Place PlaceOf(Block block, int thread) const {
    const int strip = block.index() / tiles();
    const int row = thread / across();
    const int pack = block.index() % tiles() * across() + thread % across();
    return {strip / parts, strip % parts, row < down() ? pack : packs(), row};
  }
  TALLY_HOST_DEVICE int RowsOf(int part) const {
    const int sweep = parts * down();
    return rows / sweep * down() + std::min(std::max(rows % sweep - part * down(), 0), down());
  }

  // Calls `visit` with the position of each of the thread's packs.
  template <typename Visit>
  TALLY_HOST_DEVICE void Walk(Place place, const Visit& visit) const {
    const int64_t start = int64_t{place.matrix} * rows * packs();
    const int64_t end = start + int64_t{rows} * packs();
    const int stride = parts * down() * packs();
    for (int64_t i = start + (place.part * down() + place.row) * packs() + place.pack; i < end;
         i += stride) {
      visit(i);
    }
  }

  // Calls `work(place)` for each thread that has one.
  template <typename Work>
  TALLY_HOST_DEVICE void ForPlaces(Block block, const Work& work) const {
    block.ForThreads([&](int thread) {
      const Place place = PlaceOf(block, thread);
      if (place.pack < packs()) work(place);
    });
  }

  // Makes two sums over each column of the block's part. `add(place, first, second)` adds a
  // thread's rows to two packs of zeros, and `finish(place, channel, sums)` says what to store.
  template <typename P, typename AddRows, typename Finish>
  TALLY_HOST_DEVICE void Add(Block block, Sums* to, const AddRows& add,
                             const Finish& finish) const {
    auto& shared = block.Shared<std::array<std::array<P, kThreads>, 2>>();
    block.Phase([&](int thread) {
      const Place place = PlaceOf(block, thread);
      P first{};
      P second{};
      if (place.pack < packs()) add(place, first, second);
      shared[0][thread] = first;
      shared[1][thread] = second;
    });
    for (int half = kThreads / 2; half > 0; half /= 2) {
      if (half >= down()) continue;
      block.Phase([&](int thread) {
        const int below = thread + half * across();
        if (thread >= half * across() || below >= down() * across()) return;
        for (auto& sums : shared) {
          const P upper = sums[thread];
          const P lower = sums[below];
          sums[thread] = P::Of([&](int k) { return upper[k] + lower[k]; });
        }
      });
    }
    block.ForThreads([&](int thread) {
      const int top = thread / P::kWidth;
      const int k = thread % P::kWidth;
      const Place place = PlaceOf(block, top);
      if (place.row > 0 || place.pack >= packs()) return;
      const int channel = place.pack * P::kWidth + k;
      to[int64_t{place.matrix * parts + place.part} * channels + channel] =
          finish(place, channel, Sums{shared[0][top][k], shared[1][top][k]});
    });
  }
};

// The second half of a sum over all matrices: a block for each few channels.
struct ChannelTotals {
  static constexpr int kAcross = 8;
  static constexpr int kDown = kThreads / kAcross;

  Columns columns;
  const Sums* partials;

  int blocks() const { return BlocksFor(columns.channels, kAcross); }

  // Calls `use(channel, total)` once for each of the block's channels.
  template <typename Use>
  TALLY_HOST_DEVICE void ForTotals(Block block, const Use& use) const {
    auto& shared = block.Shared<std::array<Sums, kThreads>>();
    const auto channel_of = [&](int thread) { return block.index() * kAcross + thread % kAcross; };
    const int strips = columns.matrices * columns.parts;
    block.Phase([&](int thread) {
      if (channel_of(thread) >= columns.channels) return;
      Sums sums{};
      for (int64_t strip = thread / kAcross; strip < strips; strip += kDown) {
        sums = sums + partials[strip * columns.channels + channel_of(thread)];
      }
      shared[thread] = sums;
    });
    block.ForThreads([&](int thread) {
      if (thread >= kAcross || channel_of(thread) >= columns.channels) return;
      Sums total{};
      for (int row = 0; row < kDown; ++row) total = total + shared[row * kAcross + thread];
      use(channel_of(thread), total);
    });
  }
};

}  // namespace tally::cuda
