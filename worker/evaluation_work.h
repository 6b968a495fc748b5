#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "common/base/ids.h"
#include "common/base/range.h"
#include "worker/part_queue.h"

namespace tally {

// The slices of one version's evaluation that a worker has yet to begin.
class EvaluationWork {
 public:
  EvaluationWork(WeightsId weights, Range lease, int parts)
      : weights_(weights), lease_(lease), owed_(parts) {
    for (int part = 0; part < parts; ++part) {
      for (int64_t slice = lease.lo; slice < lease.hi; ++slice)
        owed_[part].insert(owed_[part].end(), slice);
      Requeue(part);
    }
  }

  WeightsId weights() const { return weights_; }
  Range lease() const { return lease_; }
  const std::set<int64_t>& owed(int part) const { return owed_[part]; }
  const PartQueue& queue() const { return queue_; }

  void Claim(int part, int64_t slice) {
    owed_[part].erase(slice);
    Requeue(part);
  }
  void LeaveOut(const std::set<int>& stopped_parts) {
    for (const int part : stopped_parts) queue_.Set(part, std::nullopt);
  }

 private:
  void Requeue(int part) {
    queue_.Set(part, owed_[part].empty() ? std::nullopt : std::optional(*owed_[part].begin()));
  }

  WeightsId weights_;
  Range lease_;
  std::vector<std::set<int64_t>> owed_;  // By part.
  PartQueue queue_;
};

}  // namespace tally
