#pragma once

#include <cstdint>
#include <utility>

#include "common/base/range.h"

namespace tally {

// The sum of slices [lo, hi).
using Node = Range;

// The one order in which a step's slices are added: ((0+1)+(2+3))+(4+5). Float addition is not
// associative, so this, and never the order of arrival, is what makes results repeat.
//
// A node splits at the largest power of two below its length. Any two nodes are nested or disjoint.
class SumTree {
 public:
  explicit SumTree(int64_t slices) : slices_(slices) {}

  Node root() const { return {0, slices_}; }
  static Node Leaf(int64_t slice) { return {slice, slice + 1}; }

  // Safe for any range, such as one from the network.
  bool IsNode(Range range) const;

  // Of a node that is not a leaf.
  static std::pair<Node, Node> Children(Node node);

  // Of a node that is not the root.
  Node Parent(Node node) const;
  Node Sibling(Node node) const;

  // The sum of `leaf(slice)` over a node, in the tree's order.
  template <typename LeafValue>
  static auto Sum(Node node, const LeafValue& leaf) -> decltype(leaf(0)) {
    if (node.size() == 1) return leaf(node.lo);
    const auto [left, right] = Children(node);
    return Sum(left, leaf) + Sum(right, leaf);
  }

 private:
  int64_t slices_;
};

}  // namespace tally
