#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "common/base/ids.h"
#include "common/numbers/sum_tree.h"

namespace tally {

// Decides which of one step's nodes a shard takes now, so that its memory does not grow with the
// number of workers. A node that starts at or before the first missing slice is always admitted:
// it merges with what is there, which leaves log2(slices) nodes. Any other needs spare room.
class Admission {
 public:
  struct Request {
    Node node;
    LinkId link;
    int part = 0;
    friend auto operator<=>(const Request&, const Request&) = default;
  };

  explicit Admission(int64_t spare_nodes) : spare_nodes_(spare_nodes) {}

  void Offer(Request request) { waiting_.insert(request); }
  void Forget(LinkId link);
  bool anyone_waiting() const { return !waiting_.empty(); }
  bool Admitted(Node node) const { return admitted_.contains(node); }

  // The waiting requests that may now go ahead, lowest first.
  std::vector<Request> Grant(int64_t first_missing);

 private:
  int64_t spare_nodes_;
  std::set<Request> waiting_;
  std::set<Node> admitted_;
};

}  // namespace tally
