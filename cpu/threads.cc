#include "cpu/threads.h"

#include <algorithm>
#include <array>

namespace tally::cpu {
namespace {

// A helper looks for the next loop for this long before it sleeps.
constexpr std::chrono::microseconds kSpin{300};
// Lanes begin and end a little apart. A core that is idle no longer than this is not worth a wake.
constexpr std::chrono::microseconds kLeastIdleTime{100};
constexpr int kMostThreadsInLoop = 64;

thread_local SliceOfTeam* current_slice = nullptr;

}  // namespace

// Each thread begins on a share of its own, and so mostly finds in its cache what it wrote in the
// loop before. Then it takes from the others'.
struct ThreadTeam::Loop {
  struct alignas(64) Share {
    int64_t next;  // Through atomic_ref, so that the unused shares need no initialising.
    int64_t end;
  };

  template <typename Predicate>
  void Work(int first_share, const Predicate& may_go_on) {
    for (int i = 0; i < threads; ++i) {
      Share& share = shares[(first_share + i) % threads];
      while (may_go_on()) {
        const int64_t call = std::atomic_ref(share.next).fetch_add(1, std::memory_order_relaxed);
        if (call >= share.end) break;
        body(call);
      }
    }
  }

  Loop(SliceOfTeam& slice, Range calls, int threads, absl::FunctionRef<void(int64_t)> body)
      : slice(slice), body(body), threads(threads) {
    for (int i = 0; i < threads; ++i) {
      const Range share = PartOf(calls.size(), threads, i);
      shares[i] = {calls.lo + share.lo, calls.lo + share.hi};
    }
  }

  SliceOfTeam& slice;
  absl::FunctionRef<void(int64_t)> body;
  int threads;
  int joined = 1;
  std::atomic<int> helping = 0;
  std::array<Share, kMostThreadsInLoop> shares;
};

void ThreadTeam::SpinLock::lock() {
  while (is_held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
}

ThreadTeam::ThreadTeam(Threads threads) : threads_(threads) { sem_init(&wake_, 0, 0); }

ThreadTeam::~ThreadTeam() {
  stopping_ = true;
  Wake(std::ssize(helpers_));
  helpers_.clear();
  sem_destroy(&wake_);
}

void ThreadTeam::Wake(int64_t helpers) {
  for (; helpers > 0; --helpers) sem_post(&wake_);
}

bool ThreadTeam::Sleep() {
  while (sem_wait(&wake_) != 0) {  // A signal has interrupted it.
  }
  return !stopping_;
}

int ThreadTeam::IdleCoresFor(const SliceOfTeam& slice) const {
  return std::min(threads_.total - working_, threads_.per_slice - slice.working_);
}

bool ThreadTeam::Rouse() {
  const int lanes = lanes_;
  const int wanted = std::min(threads_.total, lanes * threads_.per_slice) - lanes;
  int awake = awake_;
  if (awake >= wanted || Clock::now() - lanes_changed_.load() < kLeastIdleTime) return awake > 0;
  std::call_once(started_, [this] {
    for (int i = 1; i < threads_.total; ++i) helpers_.emplace_back([this] { Help(); });
  });
  if (awake_.compare_exchange_strong(awake, wanted)) Wake(wanted - awake);
  return true;
}

void ThreadTeam::Share(SliceOfTeam& slice, Range calls, int helpers,
                       absl::FunctionRef<void(int64_t)> body) {
  const int64_t threads = std::min<int64_t>({helpers + 1, calls.size(), kMostThreadsInLoop});
  Loop loop(slice, calls, static_cast<int>(threads), body);
  {
    const std::scoped_lock lock(lock_);
    open_.push_back(&loop);
  }
  ++opened_;
  loop.Work(0, [] { return true; });
  {
    const std::scoped_lock lock(lock_);
    std::erase(open_, &loop);
  }
  while (loop.helping > 0) std::this_thread::yield();
}

void ThreadTeam::Help() {
  while (Sleep()) {
    uint64_t seen = 0;
    Clock::time_point until = Clock::now() + kSpin;
    while (awake_ + lanes_ <= threads_.total && Clock::now() < until) {
      const uint64_t opened = opened_;
      if (opened != seen && HelpWithOneLoop()) {
        until = Clock::now() + kSpin;
      } else {
        seen = opened;
        std::this_thread::yield();
      }
    }
    --awake_;
  }
}

bool ThreadTeam::HelpWithOneLoop() {
  std::unique_lock lock(lock_);
  const auto found = std::ranges::find_if(open_, [this](const Loop* loop) {
    return loop->joined < loop->threads && IdleCoresFor(loop->slice) > 0;
  });
  if (found == open_.end()) return false;
  Loop& loop = **found;
  const int share = loop.joined++;
  ++loop.helping;
  ++loop.slice.working_;
  ++working_;
  lock.unlock();

  current_slice = &loop.slice;
  loop.Work(share, [this] { return working_ <= threads_.total; });  // Lanes come first.
  --working_;
  --loop.slice.working_;
  --loop.helping;  // The loop may be gone from here on.
  return true;
}

SliceOfTeam::SliceOfTeam(ThreadTeam& team) : team_(team) {
  current_slice = this;
  ++team_.lanes_;
  ++team_.working_;
  team_.lanes_changed_ = ThreadTeam::Clock::now();
}

SliceOfTeam::~SliceOfTeam() {
  current_slice = nullptr;
  --team_.lanes_;
  --team_.working_;
  team_.lanes_changed_ = ThreadTeam::Clock::now();
}

void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  SliceOfTeam* const slice = current_slice;
  for (int64_t call = 0; call < count; ++call) {
    if (slice != nullptr && call + 1 < count) {
      ThreadTeam& team = slice->team_;
      const int idle = team.IdleCoresFor(*slice);
      if (idle > 0 && team.Rouse()) return team.Share(*slice, {call, count}, idle, body);
    }
    body(call);
  }
}

void ParallelForRanges(int64_t size, int64_t most, absl::FunctionRef<void(Range)> body) {
  const int64_t parts = CeilDiv(size, std::max<int64_t>(most, 1));
  ParallelFor(parts, [&](int64_t part) { body(PartOf(size, parts, part)); });
}

void ForEachPiece(int64_t size, absl::FunctionRef<void(int64_t, int64_t)> body) {
  static constexpr int64_t kPiece = 8 << 10;
  ParallelFor(CeilDiv(size, kPiece),
              [&](int64_t i) { body(i * kPiece, std::min(kPiece, size - i * kPiece)); });
}

}  // namespace tally::cpu
