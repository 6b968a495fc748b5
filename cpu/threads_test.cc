#include "cpu/threads.h"

#include <atomic>
#include <semaphore>
#include <thread>
#include <vector>

#include "tests/support/testing.h"

namespace tally::cpu {
namespace {

using ::testing::Each;

// Runs loops until so many threads have been in one together, and then a few more. Returns the
// most that have.
int MostTogether(int expected) {
  std::atomic<int> inside = 0;
  std::atomic<int> most = 0;
  for (int more = 20; more > 0; more -= most >= expected ? 1 : 0) {
    ParallelFor(16, [&](int64_t /*call*/) {
      const int now = ++inside;
      for (int seen = most; seen < now && !most.compare_exchange_weak(seen, now);) {
      }
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      --inside;
    });
  }
  return most;
}

TEST(ParallelFor, MakesEachCallOfNestedLoopsOnceOnSeveralLanes) {
  ThreadTeam team({.total = 5, .per_slice = 5});
  const auto run_lane = [&] {
    for (int round = 0; round < 300; ++round) {
      const SliceOfTeam slice(team);
      std::vector<int> calls(7 * 1000);
      ParallelFor(7, [&](int64_t outer) {
        ParallelForRanges(1000, 33, [&](Range inner) {
          for (int64_t i = inner.lo; i < inner.hi; ++i) ++calls[outer * 1000 + i];
        });
      });
      ASSERT_THAT(calls, Each(1));
    }
  };
  const std::jthread other(run_lane);
  run_lane();
}

TEST(ThreadTeam, IdleCoresHelpALoneSlice) {
  ThreadTeam team({.total = 3, .per_slice = 3});
  const SliceOfTeam slice(team);
  EXPECT_EQ(MostTogether(3), 3);
}

TEST(ThreadTeam, ASliceGetsNoMoreThanItsLimit) {
  for (const int limit : {1, 2}) {
    ThreadTeam team({.total = 4, .per_slice = limit});
    const SliceOfTeam slice(team);
    EXPECT_EQ(MostTogether(limit), limit);
  }
}

TEST(ThreadTeam, TheCoreOfAnotherLaneHelpsOnlyOnceThatIsDone) {
  ThreadTeam team({.total = 2, .per_slice = 2});
  std::binary_semaphore begun(0);
  std::binary_semaphore done(0);
  std::jthread other([&] {
    const SliceOfTeam slice(team);
    begun.release();
    done.acquire();
  });
  begun.acquire();
  const SliceOfTeam slice(team);
  EXPECT_EQ(MostTogether(1), 1);
  done.release();
  EXPECT_EQ(MostTogether(2), 2);
}

}  // namespace
}  // namespace tally::cpu
