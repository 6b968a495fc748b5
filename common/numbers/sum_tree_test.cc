#include "common/numbers/sum_tree.h"

#include <set>
#include <string>

#include "tests/support/testing.h"

namespace tally {
namespace {

struct Formula {
  std::string text;
  friend Formula operator+(const Formula& a, const Formula& b) {
    return {"(" + a.text + "+" + b.text + ")"};
  }
};

std::string FormulaOf(int64_t slices) {
  return SumTree::Sum({0, slices}, [](int64_t slice) { return Formula{std::to_string(slice)}; })
      .text;
}

TEST(SumTree, SplitsAtTheLargestPowerOfTwoBelowTheLength) {
  EXPECT_EQ(FormulaOf(1), "0");
  EXPECT_EQ(FormulaOf(3), "((0+1)+2)");
  EXPECT_EQ(FormulaOf(6), "(((0+1)+(2+3))+(4+5))");
  EXPECT_EQ(FormulaOf(7), "(((0+1)+(2+3))+((4+5)+6))");
}

void Collect(const SumTree& tree, Node node, std::set<Node>& nodes) {
  nodes.insert(node);
  if (node.size() == 1) return;
  const auto [left, right] = SumTree::Children(node);
  EXPECT_EQ(tree.Parent(left), node);
  EXPECT_EQ(tree.Parent(right), node);
  EXPECT_EQ(tree.Sibling(left), right);
  EXPECT_EQ(tree.Sibling(right), left);
  Collect(tree, left, nodes);
  Collect(tree, right, nodes);
}

TEST(SumTree, KnowsItsNodesFromAllOtherRanges) {
  for (int64_t slices = 1; slices <= 40; ++slices) {
    const SumTree tree(slices);
    std::set<Node> nodes;
    Collect(tree, tree.root(), nodes);
    for (int64_t lo = -2; lo <= slices + 2; ++lo) {
      for (int64_t hi = -2; hi <= slices + 2; ++hi) {
        ASSERT_EQ(tree.IsNode({lo, hi}), nodes.contains({lo, hi}))
            << lo << " to " << hi << " of " << slices;
      }
    }
  }
  EXPECT_FALSE(SumTree(4).IsNode({INT64_MIN, INT64_MAX}));
}

}  // namespace
}  // namespace tally
