#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "worker/part_queue.h"
#include "worker/shard_links.h"
#include "worker/step_sum.h"
#include "worker/workload.h"

namespace tally {

// A worker's share of one step: the slices that it owes, and their sums so far.
struct StepWork {
  // Tells a task whether its result is still wanted, since a step may be begun again.
  struct Id {
    Step step;
    int64_t attempt;
  };

  Id id;
  std::vector<StepSum> sums;  // By part.
  PartQueue queue;
  std::set<int> changed;           // Parts whose sums may have something to add or to push.
  std::set<int> reported_stopped;  // Parts, to the shards.
  std::vector<ShardLinks::Piece> unsent;
  std::vector<RowLinks::Gradient> unsent_rows;
  bool examining = false;  // Its slices are computed only to find a fault in them.
  absl::Status failure;    // Counts once the step is the oldest, so that any cluster fails alike.
};

// The steps that a worker has under way. With staleness, or a model that pauses between bands,
// later ones begin before the oldest is finished.
class OpenSteps {
 public:
  // Keeps references to `workload` and `stopped_parts`. For `leave_root`, see StepSum.
  OpenSteps(const Workload& workload, const std::set<int>& stopped_parts, bool leave_root);

  // The oldest step that may be unfinished. All chunks have reached its version.
  Step oldest() const { return oldest_; }
  // The last that may be open now.
  Step last() const;
  std::map<Step, StepWork>& all() { return open_; }
  const std::map<Step, StepWork>& all() const { return open_; }
  // Null if that attempt is over.
  StepWork* Find(StepWork::Id id);

  // Whether it has slices in the steps that are left.
  bool training() const;
  Range LeaseOf(Step step) const;
  // Whether the first part has slices before that step which no lane has taken.
  bool OwesBefore(Step step) const;

  void Lease(Range full_step, Range short_step);
  void MoveTo(Step step);
  // Begins the oldest step again, to find a fault in it.
  void Examine(Step step);
  // Forgets leases and sums, and starts from step 0.
  void RollBack();

  // These follow any change to what a part owes or holds, or to the parts that have stopped.
  void Requeue(StepWork& work, int part) const;
  void RequeueAll();

 private:
  void Open();

  const Workload& workload_;
  const Schedule& schedule_;
  const std::set<int>& stopped_parts_;
  const bool leave_root_;

  Range full_lease_;
  Range short_lease_;
  Step oldest_;
  std::map<Step, StepWork> open_;
  int64_t attempts_ = 0;
};

}  // namespace tally
