#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>

#include "common/base/host_device.h"

namespace tally::cuda {

inline constexpr int kThreads = 256;  // Of every block.

constexpr int BlocksFor(int64_t count, int each = kThreads) {
  return static_cast<int>((count + each - 1) / each);
}

// One block of a kernel's threads, on a GPU or played by a loop on the host.
//
// A kernel's body is what the block does as a whole. On a GPU every thread runs all of it, so what
// stands outside the calls below must be the same for each, and write nothing.
class Block {
 public:
  // `backwards` is the order in which the host takes the threads. It must change no bit.
  TALLY_HOST_DEVICE explicit Block(int index, bool backwards = false)
      : index_(index), backwards_(backwards) {}

  TALLY_HOST_DEVICE int index() const { return index_; }

  // Calls `work(thread)` for each thread. None may read what another writes.
  template <typename Work>
  TALLY_HOST_DEVICE void ForThreads(const Work& work) const {
#ifdef __CUDA_ARCH__
    work(static_cast<int>(threadIdx.x));
#else
    for (int i = 0; i < kThreads; ++i) work(backwards_ ? kThreads - 1 - i : i);
#endif
  }

  // The same between two barriers, for threads that hand values on through Shared.
  template <typename Work>
  TALLY_HOST_DEVICE void Phase(const Work& work) const {
    Barrier();
    ForThreads(work);
    Barrier();
  }

  // For a kernel of BlocksFor(count) blocks, with a thread for each index.
  template <typename Work>
  TALLY_HOST_DEVICE void ForIndices(int count, const Work& work) const {
    ForThreads([&](int thread) {
      if (thread < count - index_ * kThreads) work(index_ * kThreads + thread);
    });
  }

  // The block's own memory, not initialised. Asking for a type again gives the same place.
  template <typename T>
  TALLY_HOST_DEVICE T& Shared() const {
#ifdef __CUDA_ARCH__
    __shared__ T shared;
    return shared;
#else
    thread_local const auto shared = std::make_unique<T>();
    memset(shared.get(), 0xff, sizeof(T));
    return *shared;
#endif
  }

  // As InOrder's in model/ops/scorer.h, in a tree whose shape follows from `count` alone.
  template <typename T, typename Term, typename Combine>
  TALLY_HOST_DEVICE T Reduce(int64_t count, T start, const Term& term,
                             const Combine& combine) const {
    auto& parts = Shared<std::array<T, kThreads>>();
    Phase([&](int thread) {
      T part = start;
      for (int64_t i = thread; i < count; i += kThreads) part = combine(part, term(i));
      parts[thread] = part;
    });
    for (int half = kThreads / 2; half > 0; half /= 2) {
      if (half >= count) continue;
      Phase([&](int thread) {
        if (thread < half) parts[thread] = combine(parts[thread], parts[thread + half]);
      });
    }
    return parts[0];
  }
  template <typename Term>
  TALLY_HOST_DEVICE double Sum(int64_t count, const Term& term) const {
    return Reduce(count, 0.0, term, [](double a, double b) { return a + b; });
  }

 private:
  TALLY_HOST_DEVICE static void Barrier() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  int index_;
  bool backwards_;
};

// Many arrays in one launch. Each entry has a `first_block`, and takes BlocksFor(its size,
// kPerBlock) blocks from there.
template <typename Entry>
struct Table {
  static constexpr int kPerBlock = 8 * kThreads;

  const Entry* entries;
  int size;
  int blocks;

  TALLY_HOST_DEVICE int EntryOf(Block block) const {
    int lo = 0;
    for (int hi = size; hi - lo > 1;) {
      const int middle = (lo + hi) / 2;
      if (entries[middle].first_block <= block.index()) {
        lo = middle;
      } else {
        hi = middle;
      }
    }
    return lo;
  }

  // Calls `work(i)` for the thread's share of the entry's `count` elements.
  template <typename Work>
  TALLY_HOST_DEVICE static void ForShare(Block block, int thread, const Entry& entry, int64_t count,
                                         const Work& work) {
    const int64_t lo = int64_t{block.index() - entry.first_block} * kPerBlock;
    const int64_t hi = std::min(lo + kPerBlock, count);
    for (int64_t i = lo + thread; i < hi; i += kThreads) work(i);
  }
};

}  // namespace tally::cuda
