#include "worker/step_sum.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

// Computes up to `slices` of those owed, and returns the nodes that can then be pushed.
std::vector<Node> Compute(StepSum& sum, size_t slices = 100) {
  for (const int64_t slice : sum.Owed(slices)) {
    sum.Claim(slice);
    sum.Insert({SumTree::Leaf(slice)});
  }
  while (const auto addition = sum.TakeAddition()) {
    sum.Insert({{addition->left.node.lo, addition->right.node.hi}});
  }
  std::vector<Node> finished;
  while (const auto partial = sum.TakeFinished()) finished.push_back(partial->node);
  return finished;
}

TEST(StepSum, TwoLanesThatTakeTheBestSlicesLeaveNothingToAdd) {
  StepSum sum(8, /*leave_root=*/true);
  sum.Lease({0, 8});
  std::vector<int64_t> order;
  const auto start = [&] {
    const int64_t slice =
        std::ranges::min(sum.Owed(8), {}, [&](int64_t each) { return sum.FoldingOf(each); });
    order.push_back(slice);
    sum.Claim(slice);
    Node node = SumTree::Leaf(slice);
    for (const StepSum::Partial& addend : sum.TakeAddends(slice))
      node = {std::min(node.lo, addend.node.lo), std::max(node.hi, addend.node.hi)};
    return node;
  };
  std::array lanes = {start(), start()};
  for (int turn = 0; turn < 8; ++turn) {
    sum.Insert({lanes[turn % 2]});
    EXPECT_FALSE(sum.TakeAddition());
    if (order.size() < 8) lanes[turn % 2] = start();
  }
  EXPECT_THAT(order, ElementsAre(0, 4, 1, 5, 2, 6, 3, 7));
}

TEST(StepSum, ASliceTakesTheFinishedSumsAboveItAsAddends) {
  using enum StepSum::Folding;
  StepSum sum(8, /*leave_root=*/true);
  sum.Lease({0, 8});
  EXPECT_THAT(Compute(sum, 2), IsEmpty());
  EXPECT_EQ(sum.FoldingOf(3), kAny);
  sum.Claim(2);
  EXPECT_EQ(sum.FoldingOf(3), kSiblingIsRunning);
  sum.Insert({SumTree::Leaf(2)});
  EXPECT_EQ(sum.FoldingOf(3), kSiblingIsFinished);

  sum.Claim(3);
  std::vector<Node> addends;
  for (const StepSum::Partial& addend : sum.TakeAddends(3)) addends.push_back(addend.node);
  EXPECT_THAT(addends, ElementsAre(Node{2, 3}, Node{0, 2}));
  sum.Insert({{0, 4}});
  EXPECT_THAT(Compute(sum), ElementsAre(Node{0, 4}, Node{4, 8}));
}

TEST(StepSum, AllBandsFormTheNodesOfTheFirstToFinishAndLeaveFromTheLast) {
  for (const bool lease_grows : {false, true}) {
    StepSum sum(4, /*leave_root=*/false, /*bands=*/3);
    sum.Lease({0, 2});
    for (const int64_t slice : {0, 1}) sum.Claim(slice);
    const auto finish = [&](int band) {
      for (const int64_t slice : {0, 1}) sum.Insert({.node = SumTree::Leaf(slice), .band = band});
      while (const auto addition = sum.TakeAddition()) {
        sum.Insert({.node = {addition->left.node.lo, addition->right.node.hi}, .band = band});
      }
      std::vector<std::pair<Node, int>> finished;
      while (const auto partial = sum.TakeFinished())
        finished.emplace_back(partial->node, partial->band);
      return finished;
    };
    EXPECT_THAT(finish(2), ElementsAre(Pair(Node{0, 2}, 2)));
    sum.Lease({0, lease_grows ? 4 : 1});
    EXPECT_THAT(finish(0), IsEmpty());
    EXPECT_THAT(finish(1), ElementsAre(Pair(Node{0, 2}, 1), Pair(Node{0, 2}, 0)));
  }
}

TEST(StepSum, ASumIsAnAddendOnlyWithAllItsBands) {
  StepSum sum(2, /*leave_root=*/false, /*bands=*/2);
  sum.Lease({0, 2});
  for (const int64_t slice : {0, 1}) sum.Claim(slice);
  sum.Insert({.node = SumTree::Leaf(0), .band = 1});
  EXPECT_THAT(sum.TakeAddends(1), IsEmpty());
  sum.Insert({.node = SumTree::Leaf(0), .band = 0});
  EXPECT_EQ(sum.TakeAddends(1).size(), 1);
}

TEST(StepSum, PushesTheFewestNodesThatMakeUpItsLease) {
  StepSum sum(7, /*leave_root=*/false);
  sum.Lease({1, 7});
  EXPECT_THAT(Compute(sum), ElementsAre(Node{1, 2}, Node{2, 4}, Node{4, 7}));
}

TEST(StepSum, CanLeaveTheLastAdditionToTheShard) {
  StepSum sum(6, /*leave_root=*/true);
  sum.Lease({0, 6});
  EXPECT_THAT(Compute(sum), ElementsAre(Node{0, 4}, Node{4, 6}));
}

TEST(StepSum, ANodeStopsWaitingWhenItsSiblingIsLeasedAway) {
  StepSum sum(4, /*leave_root=*/false);
  sum.Lease({0, 4});
  EXPECT_THAT(Compute(sum, 2), IsEmpty());
  sum.Lease({0, 2});
  EXPECT_THAT(Compute(sum), ElementsAre(Node{0, 2}));
}

TEST(StepSum, AGrownLeaseComputesOnlyWhatIsNew) {
  StepSum sum(4, /*leave_root=*/false);
  sum.Lease({0, 1});
  EXPECT_THAT(Compute(sum), ElementsAre(Node{0, 1}));
  sum.Lease({0, 4});
  EXPECT_THAT(Compute(sum), ElementsAre(Node{1, 2}, Node{2, 4}));
}

}  // namespace
}  // namespace tally
