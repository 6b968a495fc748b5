#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "common/protocol/machine.h"
#include "worker/held_versions.h"
#include "worker/lane_pool.h"
#include "worker/loader.h"
#include "worker/part_queue.h"
#include "worker/shard_links.h"
#include "worker/slice_work.h"
#include "worker/step_sum.h"
#include "worker/stopwatch.h"
#include "worker/workload.h"

namespace tally {

// Turns leases into pushed nodes and evaluated slices: it keeps a worker's lanes busy with the
// lowest slice that they can run, evaluation first. Each slice is loaded once, and computed for
// every part that still trains.
//
// A slice keeps its lane from leg to leg. Between them its finished bands are added up and pushed,
// and before them it may wait for weights; one that waits gives way to any earlier work.
class Lanes final : public ShardLinks::Observer {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void OnEvaluated(Version version, int part, int64_t slice, const Totals& totals) = 0;
    // The job cannot go on: any other worker would fail on the same slice.
    virtual void OnJobFailed(const absl::Status& error) = 0;
  };

  // Keeps references to `workload` and `observer`. For `leave_root`, see StepSum.
  Lanes(Outbox& out, const Workload& workload, bool leave_root, Observer& observer);

  absl::Status OnLease(const proto::Lease& lease);
  // Results that were sent may have been lost; the next lease has them computed again.
  void ForgetEvaluation() { evaluation_.reset(); }

  // Forgets leases, weights and sums. What is running runs on, and its result is dropped.
  void RollBack();
  // See Pong in proto/link.proto.
  void Report(proto::Pong::Worker& pong);

  // Starts whatever can start.
  void Advance(ShardLinks& shards);

 private:
  struct Evaluation {
    Version version;
    Range lease;
    std::vector<std::set<int64_t>> owed;  // By part.
    PartQueue queue;
  };
  // The work on one step. With staleness or bands, later ones are under way before the oldest is
  // finished.
  struct Round {
    int64_t id;                 // Tells a task whether its result is still wanted.
    std::vector<StepSum> sums;  // By part.
    PartQueue queue;
    std::set<int> changed;  // Parts whose sums may have something to add or to push.
    std::set<int> excused;  // Stopped parts, of which the shards have been told.
    std::vector<ShardLinks::Piece> unsent;
    bool examining = false;  // Its slices are computed only to find a fault in them.
    absl::Status failure;    // Counts once the step is the oldest, so that any cluster fails alike.
  };
  // A training slice that has a lane.
  struct Run {
    SliceWork work;
    int64_t round;
    absl::Duration time;  // Of its legs.
  };

  void OnChunk(Version version, ChunkId chunk, Payload data) override;
  void OnVersion(Version version) override;
  void OnGone(Version version, Step unfinished) override;
  void OnLoopState(Version version, LoopState state) override;
  void OnExamine(Step step) override;

  void MoveTo(Step step);
  Step LastOpenStep() const;
  void OpenRounds();
  // Follows any change to what a part owes or holds.
  void Requeue(Round& round, int part) const;
  void Requeue(Evaluation& evaluation, int part) const;
  void RequeueAll();
  // Null if that round is over.
  Round* Find(Step step, int64_t id);
  int parts() const { return workload_.layout.num_parts(); }
  bool training() const;
  Range LeaseOf(Step step) const;

  void AdvanceSums(Step step, Round& round);
  void ChooseVersions(ShardLinks& shards);
  void Deliver(Round& oldest, ShardLinks& shards);
  Stopwatch::Activity ActivityNow(absl::Span<const SliceKey> upcoming,
                                  const ShardLinks& shards) const;
  std::vector<SliceKey> Upcoming() const;

  // Starts a task that counts as being busy.
  template <typename Work, typename Done>
  void Compute(const char* name, Work work, Done done);
  // Null if no work of that kind is open.
  const PartQueue* QueueFor(SliceKey key) const;
  // For a part in that queue.
  bool Owes(int part, SliceKey key) const;
  // Lanes that ran siblings side by side would leave their sum to a pass of its own. This brings a
  // better slice of the same step to the front.
  void PreferFolding(absl::Span<SliceKey> keys) const;
  // Returns whether any has started.
  bool RunWhatCan(std::vector<SliceKey> upcoming);
  void Train(Turn turn);
  bool HasWorkBefore(Step step) const;
  void DropWhatIsInTheWay();
  // Starts its next leg; or pauses it, if that lacks weights.
  void Resume(std::unique_ptr<Run> run);
  void OnPass(std::unique_ptr<Run> run, absl::StatusOr<std::optional<StepSum::Partial>> sum);
  void Evaluate(Turn turn);
  void Add(Step step, int part, StepSum::Addition addition);
  // Reads from the last chunk back, and pushes as it goes: a GPU is still in its backward pass.
  void Read(Step step, int part, const StepSum::Partial& partial, Range chunks);
  void OnSliceFailed(const absl::Status& error);
  // Something has failed on this host. That ends this worker, and others take its slices.
  void Quit(const absl::Status& error) { out_.Finish(error); }

  Outbox& out_;
  const Workload& workload_;
  const bool leave_root_;
  Observer& observer_;
  Loader loader_;
  HeldVersions versions_;
  LanePool lanes_;
  std::vector<std::unique_ptr<Run>> paused_;  // Between two legs.
  int computing_ = 0;
  int64_t timed_slices_ = 0;
  absl::Duration timed_;

  Range full_lease_;
  Range short_lease_;
  std::optional<Evaluation> evaluation_;

  int64_t rollbacks_ = 0;
  Stopwatch stopwatch_;

  Step step_;  // The oldest that may be unfinished. All chunks have reached its version.
  std::map<Step, Round> rounds_;
  int64_t last_round_ = 0;
  Step pushed_step_;
};

}  // namespace tally
