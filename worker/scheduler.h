#pragma once

#include <optional>
#include <vector>

#include "common/protocol/machine.h"
#include "worker/evaluation_work.h"
#include "worker/gradient_pusher.h"
#include "worker/held_versions.h"
#include "worker/hook_runner.h"
#include "worker/loader.h"
#include "worker/open_steps.h"
#include "worker/row_fetcher.h"
#include "worker/shard_links.h"
#include "worker/slice_runner.h"
#include "worker/stopwatch.h"
#include "worker/workload.h"

namespace tally {

// Decides what a worker does next: which versions to pull, which slices to load, and which to give
// an idle lane. That is the lowest that can run, evaluation first. Each slice is loaded once, and
// computed for every part that still trains.
//
//   lease -> Loader -> RowFetcher -+
//                                  +-> SliceRunner -> OpenSteps -> GradientPusher -> push
//   pull -> HeldVersions ----------+
class Scheduler final : public ShardLinks::Observer {
 public:
  // Keeps references to `workload` and `observer`. For `leave_root`, see StepSum.
  Scheduler(Outbox& out, const Workload& workload, bool leave_root,
            SliceRunner::Observer& observer);

  absl::Status OnLease(const proto::Lease& lease);
  HookRunner& hooks() { return hooks_; }
  // Results that were sent may have been lost; the next lease has them computed again.
  void ForgetEvaluation() { evaluation_.reset(); }
  // Forgets leases, weights and sums. What is running runs on, and its result is dropped.
  void RollBack();
  // See Pong in proto/link.proto.
  void Report(proto::Pong::Worker& pong);

  // Starts whatever can start.
  void Advance(ShardLinks& shards);

 private:
  void OnChunk(WeightsId weights, ChunkId chunk, Payload data) override;
  void OnWhole(WeightsId weights) override;
  void OnGone(Version version, Step unfinished) override;
  void OnLoopState(Version version, LoopState state) override;
  void OnExamine(Step step) override { steps_.Examine(step); }

  bool owes_evaluation() const { return evaluation_ && !evaluation_->queue().empty(); }
  WeightsId BasisOf(SliceKey key) const;
  void ChooseVersions(ShardLinks& shards);
  std::vector<SliceKey> Upcoming() const;
  // Null if no work of that kind is open.
  const PartQueue* QueueFor(SliceKey key) const;
  // For a part in that queue.
  bool Owes(int part, SliceKey key) const;
  // Lanes that ran siblings side by side would leave their sum to a pass of its own. This brings a
  // better slice of the same step to the front.
  void PreferFolding(absl::Span<SliceKey> keys) const;
  // Returns whether any has started.
  bool RunWhatCan(std::vector<SliceKey> upcoming);
  void Start(Assignment assignment);
  Stopwatch::Activity ActivityNow(absl::Span<const SliceKey> upcoming,
                                  const ShardLinks& shards) const;

  Outbox& out_;
  const Workload& workload_;
  SliceRunner::Observer& observer_;

  HeldVersions versions_;
  OpenSteps steps_;
  std::optional<EvaluationWork> evaluation_;
  SliceRunner runner_;
  HookRunner hooks_;
  Loader loader_;
  RowFetcher rows_;
  GradientPusher pusher_;
  Stopwatch stopwatch_;
};

}  // namespace tally
