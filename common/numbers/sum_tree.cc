#include "common/numbers/sum_tree.h"

#include <algorithm>
#include <bit>

#include "absl/log/check.h"

namespace tally {

bool SumTree::IsNode(Range range) const {
  if (range.empty() || !root().Contains(range)) return false;
  // A node is an aligned block of 2^k slices, cut short only by the end of the step.
  const auto block = static_cast<int64_t>(std::bit_ceil<uint64_t>(range.size()));
  return range.lo % block == 0 && range.hi == std::min(range.lo + block, slices_);
}

std::pair<Node, Node> SumTree::Children(Node node) {
  const int64_t middle = node.lo + static_cast<int64_t>(std::bit_floor<uint64_t>(node.size() - 1));
  return {{node.lo, middle}, {middle, node.hi}};
}

Node SumTree::Parent(Node node) const {
  CHECK(IsNode(node) && node != root());
  Node parent = root();
  while (true) {
    const auto [left, right] = Children(parent);
    if (node == left || node == right) return parent;
    parent = left.Contains(node) ? left : right;
  }
}

Node SumTree::Sibling(Node node) const {
  const auto [left, right] = Children(Parent(node));
  return node == left ? right : left;
}

}  // namespace tally
