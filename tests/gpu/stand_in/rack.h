#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "cuda/api.h"

namespace tally::cuda::stand_in {

// Where the order is open, this GPU takes the opposite of the other's.
inline constexpr int kBackwardsGpu = 1;

// The moment when a stream has run its first `count` pieces of work.
struct Point {
  cudaStream_t stream = nullptr;  // If null, the moment has passed.
  int64_t count = 0;
};

struct Work {
  Point after;
  std::function<void()> run;  // May be empty.
};

}  // namespace tally::cuda::stand_in

struct CUstream_st {  // NOLINT(readability-identifier-naming): what cudaStream_t points to.
  int gpu;
  int64_t done = 0;
  std::deque<tally::cuda::stand_in::Work> queue;
};

namespace tally::cuda::stand_in {

// The memory and the streams of all GPUs. Thread-safe.
class Rack {
 public:
  static constexpr int kHost = -1;  // As the owner of pinned memory.

  // The calling thread's current GPU.
  static int& Current();

  // Null if the owner has too little left.
  void* Allocate(int owner, size_t bytes);
  // First runs all work that might use the memory, as CUDA does.
  void Free(void* memory);
  size_t FreeBytes(int gpu);
  // Ends the process unless the range lies within one allocation.
  int OwnerOf(const void* memory, size_t bytes);

  cudaStream_t NewStream();
  // These two end the process unless the stream's GPU is current.
  void Queue(cudaStream_t stream, std::function<void()> run);
  void QueueWait(cudaStream_t stream, Point point);
  Point EndOf(cudaStream_t stream);
  // Runs what `point` depends on, and nothing else.
  void Reach(Point point);

  template <typename T>
  T* Make(T thing) {
    ++things_made_;
    return new T(std::move(thing));
  }
  int64_t things_made() const { return things_made_; }

 private:
  struct Allocation {
    int owner;
    size_t bytes;
    std::byte* pages;
    size_t page_bytes;  // Without the guard page that follows.
  };

  void Push(cudaStream_t stream, Work work);
  void RunTo(Point point);
  // Makes the memory of this GPU, and of no other, accessible.
  void Expose(int gpu);

  std::mutex mutex_;
  std::map<const std::byte*, Allocation> allocations_;
  std::deque<CUstream_st> streams_;  // They stay, since work may wait for one that was destroyed.
  int exposed_ = kHost;
  std::atomic<int64_t> things_made_ = 0;
};

Rack& TheRack();

// Fills memory with bytes that are NaN as floats and as doubles, and -1 as ints.
void Poison(void* memory, size_t bytes);

}  // namespace tally::cuda::stand_in
