#pragma once

#include <set>

#include "common/protocol/machine.h"
#include "worker/open_steps.h"
#include "worker/shard_links.h"
#include "worker/workload.h"

namespace tally {

// Takes slices' gradients the rest of the way: it adds them up as far as this worker can, reads
// each finished node band by band, and pushes it. The gradients of rows go slice by slice. A
// failure here is this host's, and ends the worker.
class GradientPusher {
 public:
  // Keeps references to all arguments.
  GradientPusher(Outbox& out, const Workload& workload, OpenSteps& steps)
      : out_(out), workload_(workload), steps_(steps) {}

  // Starts the additions and the reads that have become possible.
  void Advance();
  // Sends what has been read of the oldest step. Shards take no later one yet.
  void Push(ShardLinks& shards, const std::set<int>& stopped_parts);
  bool busy() const { return tasks_ > 0; }

 private:
  void Add(StepWork::Id id, int part, StepSum::Addition addition);
  // The last of these bands, and then the others.
  void Read(StepWork::Id id, int part, const StepSum::Partial& partial, Range bands);

  Outbox& out_;
  const Workload& workload_;
  OpenSteps& steps_;
  Step pushed_step_;
  int tasks_ = 0;
};

}  // namespace tally
