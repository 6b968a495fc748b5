#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/numbers/floats.h"
#include "common/numbers/sum_tree.h"
#include "common/numbers/totals.h"

namespace tally {

// One chunk's sum tree for one step, as far as it has come: a set of disjoint nodes. Whatever
// nodes arrive, in whatever order and however often, they add up to the same root.
class ChunkSum {
 public:
  struct Value {
    Payload data;
    Totals totals;
  };
  struct Addition {
    Node sum;
    Value left;
    Value right;
  };

  explicit ChunkSum(int64_t slices) : tree_(slices) {}

  // Drops a repeat, and lets a larger node replace those inside it. Returns how many of the node's
  // slices were new.
  int64_t Insert(Node node, Value value);

  // Two siblings below the root. Their parent counts as held until its value comes to Complete.
  std::optional<Addition> TakeAddition();
  void Complete(Node sum, Value value);

  // The root, or its two children, once they are there; nothing before, or a second time.
  std::vector<Value> TakeRoot();

  int64_t FirstMissing() const;

 private:
  SumTree tree_;
  std::map<Node, std::optional<Value>> nodes_;  // A node without a value is being added up.
};

}  // namespace tally
