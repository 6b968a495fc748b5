#include "common/protocol/schedule.h"

#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

TEST(Schedule, SlicesCoverEachEpochOnceInOrder) {
  for (const int64_t examples : {1, 15, 16, 17, 103}) {
    for (const int64_t slice : {1, 3, 5, 16}) {
      const Schedule schedule({.examples = examples, .global = 16, .slice = slice, .steps = 100});
      int64_t seen = 0;
      for (Step step(0); step < schedule.end(); step = step + 1) {
        ASSERT_EQ(schedule.ExamplesBefore(step), seen);
        ASSERT_EQ(schedule.EpochOf(step), seen / examples);
        for (int64_t i = 0; i < schedule.SlicesOf(step).count(); ++i) {
          const Range positions = schedule.Positions(step, i);
          ASSERT_EQ(positions.lo, seen % examples);
          ASSERT_TRUE(!positions.empty() && positions.size() <= slice && positions.hi <= examples);
          seen += positions.size();
        }
      }
    }
  }
}

TEST(Schedule, AShortLastBatchIsCutEvenly) {
  const Schedule schedule({.examples = 161, .global = 128, .slice = 32, .steps = 2});
  EXPECT_THAT(schedule.full_step().Sizes(), ElementsAre(32));
  EXPECT_THAT(schedule.short_step().Sizes(), ElementsAre(16, 17));
}

TEST(Schedule, EpochsEndAtTheirLastStepAndAtTheEndOfTheJob) {
  const Schedule schedule({.examples = 10, .global = 4, .slice = 2, .steps = 7});
  std::vector<int> ends;
  for (int version = 0; version <= 7; ++version) {
    if (schedule.EndsEpoch(Version(version))) ends.push_back(version);
  }
  EXPECT_THAT(ends, ElementsAre(3, 6, 7));
}

}  // namespace
}  // namespace tally
