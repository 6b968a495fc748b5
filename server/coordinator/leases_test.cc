#include "server/coordinator/leases.h"

#include <numeric>
#include <utility>

#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

std::vector<Range> Deal(int64_t slices, const std::vector<int>& lanes) {
  std::vector<WorkerSpeed> speeds;
  speeds.reserve(lanes.size());
  for (const int count : lanes) speeds.push_back({count});
  return DealSlices(slices, speeds);
}

TEST(Leases, CoverEverySliceOnceInTheFewestRounds) {
  for (const std::vector<int>& lanes :
       std::vector<std::vector<int>>{{1}, {1, 1, 1}, {2, 1, 4}, {3, 3, 3, 3, 3}, {64, 1}}) {
    const int64_t total = std::accumulate(lanes.begin(), lanes.end(), 0);
    for (int64_t slices = 1; slices <= 70; ++slices) {
      const std::vector<Range> ranges = Deal(slices, lanes);
      int64_t next = 0;
      for (size_t i = 0; i < lanes.size(); ++i) {
        if (ranges[i].empty()) continue;
        ASSERT_EQ(ranges[i].lo, std::exchange(next, ranges[i].hi));
        ASSERT_LE(CeilDiv(ranges[i].size(), lanes[i]), CeilDiv(slices, total));
      }
      ASSERT_EQ(next, slices);
    }
  }
}

TEST(Leases, PreferWholeNodesToEvenShares) {
  EXPECT_THAT(Deal(10, {1, 1, 1}), ElementsAre(Range{0, 4}, Range{4, 8}, Range{8, 10}));
  EXPECT_THAT(Deal(8, {5, 5}), ElementsAre(Range{0, 4}, Range{4, 8}));
  EXPECT_THAT(Deal(4, {8, 8}), ElementsAre(Range{0, 4}, Range{}));
}

TEST(Leases, SharesFollowSpeedAndAWorkerThatWouldSlowTheStepGetsNone) {
  EXPECT_THAT(DealSlices(16, {{1, 1}, {1, 3}}), ElementsAre(Range{0, 12}, Range{12, 16}));
  EXPECT_THAT(DealSlices(4, {{1, 5}, {1, 1}}), ElementsAre(Range{}, Range{0, 4}));
  EXPECT_THAT(DealSlices(8, {{4, 4}, {1, 1}}), ElementsAre(Range{0, 4}, Range{4, 8}));
}

TEST(Leases, TooFewSlicesAreSpeltOutWithTheRemedy) {
  EXPECT_EQ(DescribeParallelism({128, 32}, 2), "batch 128 = 4 slices of 32; 2 of 2 lanes usable");
  EXPECT_THAT(DescribeParallelism({128, 32}, 64), Mentions("4 of 64 lanes usable", "batch.slice"));
}

}  // namespace
}  // namespace tally
