#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "common/numbers/sum_tree.h"
#include "common/numbers/totals.h"
#include "model/backend.h"

namespace tally {

// A worker's part of one step's sum tree: which slices it still owes, which results to add, and
// which are as large as they can get here. The lease may change at any time.
//
// Results come band by band, the last band first. All bands form the same nodes in the same
// buffers, so a chunk that spans two can be read in one piece.
class StepSum {
 public:
  struct Partial {
    Node node;
    std::shared_ptr<Buffer> gradient;
    Totals totals;
    int band = 0;  // Of the buffer, that this is about.
  };
  struct Addition {
    Partial left;
    Partial right;
  };

  // With `leave_root`, the last addition is left to the shard, which does it for free.
  StepSum(int64_t slices, bool leave_root, int bands = 1)
      : tree_(slices), leave_root_(leave_root), bands_(bands), claimed_(slices) {}

  // Slices that were claimed stay so, even outside the new lease.
  void Lease(Range slices);

  // The lowest slices that are leased and not claimed, at most `most`.
  std::vector<int64_t> Owed(size_t most) const;
  bool Owes(int64_t slice) const { return lease_.Contains(slice) && !claimed_[slice]; }
  void Claim(int64_t slice);
  // For a slice that has neither addends nor a result yet.
  void Unclaim(int64_t slice);
  // Takes out, with all their bands, the finished sums that a claimed slice's result is to be added
  // to, in that order.
  std::vector<Partial> TakeAddends(int64_t slice);
  // How well a slice would fold if it started now, from the best to the worst. A lane does best
  // with four slices to itself. More would gain little, and keep more sums waiting in memory.
  enum class Folding : uint8_t { kSiblingIsFinished, kAny, kCousinIsRunning, kSiblingIsRunning };
  Folding FoldingOf(int64_t slice) const;

  // Takes a claimed slice's result, or an addition's.
  void Insert(Partial partial);
  std::optional<Addition> TakeAddition();
  // The next band of a node whose sibling will not be summed here.
  std::optional<Partial> TakeFinished();

 private:
  using Key = std::pair<Node, int>;  // With a band.

  bool RunsIn(Node node) const;
  bool HoldsAllOf(Node node) const;
  bool AwaitsSibling(Node node) const;
  // One that overlaps `node`, if there is any.
  std::optional<Node> FinishedAt(Node node) const;

  SumTree tree_;
  bool leave_root_;
  int bands_;
  Range lease_;
  std::vector<bool> claimed_;
  std::set<int64_t> running_;  // Claimed, and without the whole of a result.
  std::map<Key, Partial> held_;
  std::map<Node, int> finished_;  // Disjoint. With the lowest band that has been taken.
};

}  // namespace tally
