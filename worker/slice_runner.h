#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "common/protocol/machine.h"
#include "worker/held_versions.h"
#include "worker/lane_pool.h"
#include "worker/open_steps.h"
#include "worker/slice_work.h"
#include "worker/workload.h"

namespace tally {

// Runs slices on a worker's lanes, and gives their gradients to the open steps.
//
// A training slice keeps its lane from pass to pass. Between them its finished bands are added up
// and pushed, and before them it may wait for weights; one that waits gives way to any earlier
// work.
class SliceRunner {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void OnEvaluated(WeightsId weights, int part, int64_t slice, Evaluated result) = 0;
    virtual void OnDecided(const proto::Decision& decision) = 0;
    // The job cannot go on: any other worker would fail on the same slice.
    virtual void OnJobFailed(const absl::Status& error) = 0;
  };

  // Keeps references to all arguments.
  SliceRunner(Outbox& out, const Workload& workload, const HeldVersions& versions, OpenSteps& steps,
              Observer& observer)
      : out_(out),
        workload_(workload),
        versions_(versions),
        steps_(steps),
        observer_(observer),
        lanes_(workload.lanes) {}

  LanePool& lanes() { return lanes_; }
  // The share of the lanes that compute now.
  double utilization() const;
  bool busy() const { return tasks_ > 0; }

  // These take a slice with a lane from `lanes()`, and release that when they are done.
  void Train(Assignment assignment);
  void Evaluate(Assignment assignment, WeightsId id);

  // Gives up the paused slices that are no longer wanted, or whose weights wait for earlier work.
  void DropBlocked(bool owes_evaluation);
  // Starts the next pass of each paused slice that has its weights.
  void ResumeAll();
  // The evaluations that are running are no longer wanted.
  void RollBack() { ++rollbacks_; }

  // Tells the observer of a fault of the job. Any other ends this worker, and others take its
  // slices.
  void OnSliceFailed(const absl::Status& error);
  // The slices that it has finished since the last call, and their time.
  void Report(proto::Pong::Worker& pong);

 private:
  struct Running {
    SliceWork work;
    StepWork::Id step;
    absl::Duration time;  // Of its passes.
  };

  // Starts its next pass; or pauses it, if that lacks weights.
  void Resume(std::unique_ptr<Running> slice);
  void OnPass(std::unique_ptr<Running> slice, absl::StatusOr<std::optional<StepSum::Partial>> sum);

  Outbox& out_;
  const Workload& workload_;
  const HeldVersions& versions_;
  OpenSteps& steps_;
  Observer& observer_;

  LanePool lanes_;
  std::vector<std::unique_ptr<Running>> paused_;  // Between two passes.
  int tasks_ = 0;
  int64_t rollbacks_ = 0;
  int64_t timed_slices_ = 0;
  absl::Duration timed_;
};

}  // namespace tally
