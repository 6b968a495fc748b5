// Threads within a slice. They share out whole results and never a sum, so they change no bit.

#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/range.h"

namespace tally::cpu {

struct Threads {
  int total = 1;  // That compute at once, unless there are more lanes than that.
  int per_slice = 1;
};

// Calls `body` for each of 0 ... count - 1, in any order. Within a SliceOfTeam, idle cores take
// some of the calls, so each should be worth a microsecond or more. Loops may nest.
void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body);
// The same for [0, size), in even ranges of at most `most`.
void ParallelForRanges(int64_t size, int64_t most, absl::FunctionRef<void(Range)> body);
// The same for the floats of an array, in pieces that begin on a cache line.
void ForEachPiece(int64_t size, absl::FunctionRef<void(int64_t at, int64_t size)> body);

// One of `parts` even parts of [0, size).
constexpr Range PartOf(int64_t size, int64_t parts, int64_t part) {
  return {size * part / parts, size * (part + 1) / parts};
}

class SliceOfTeam;

// A worker's helper threads, which work on the cores that its lanes leave idle. None is started
// until there is such a core.
class ThreadTeam {
 public:
  explicit ThreadTeam(Threads threads);
  ~ThreadTeam();

 private:
  friend class SliceOfTeam;
  friend void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body);
  using Clock = std::chrono::steady_clock;
  struct Loop;

  // Nobody holds it for longer than a few instructions, and a mutex would put threads to sleep.
  class SpinLock {
   public:
    void lock();
    void unlock() { is_held_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool> is_held_ = false;
  };

  int IdleCoresFor(const SliceOfTeam& slice) const;
  // Whether a helper is awake, once it has woken those that have a core.
  bool Rouse();
  void Share(SliceOfTeam& slice, Range calls, int helpers, absl::FunctionRef<void(int64_t)> body);
  void Wake(int64_t helpers);
  // False if it is to stop.
  bool Sleep();
  void Help();
  bool HelpWithOneLoop();

  const Threads threads_;
  std::atomic<int> lanes_ = 0;    // At work.
  std::atomic<int> working_ = 0;  // Lanes and helpers.
  std::atomic<int> awake_ = 0;    // Helpers.
  std::atomic<Clock::time_point> lanes_changed_;

  SpinLock lock_;
  std::vector<Loop*> open_;
  alignas(64) std::atomic<uint64_t> opened_ = 0;  // How many loops there have been.

  std::atomic<bool> stopping_ = false;
  sem_t wake_{};  // GCC 14's std::counting_semaphore can lose a wake.
  std::once_flag started_;
  std::vector<std::jthread> helpers_;
};

// While it lives, its thread counts as a lane at work, and the team helps with that one's loops.
class SliceOfTeam {
 public:
  explicit SliceOfTeam(ThreadTeam& team);
  ~SliceOfTeam();

 private:
  friend class ThreadTeam;
  friend void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body);

  ThreadTeam& team_;
  std::atomic<int> working_ = 1;
};

}  // namespace tally::cpu
