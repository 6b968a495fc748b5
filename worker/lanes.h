#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/machine.h"
#include "worker/loader.h"
#include "worker/shard_links.h"
#include "worker/step_sum.h"
#include "worker/workload.h"

namespace tally {

// Turns leases into pushed nodes and evaluated slices: it keeps a worker's lanes busy with the
// lowest slice that they can run, evaluation first.
class Lanes final : public ShardLinks::Observer {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void OnEvaluated(Version version, int64_t slice, const Totals& totals) = 0;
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
    Range owed;
  };
  struct FinishedNode {
    Node node;
    Totals totals;
    std::vector<Payload> chunks;
  };
  using WeightsPtr = std::shared_ptr<const Weights>;

  void OnVersion(Version version, std::vector<Payload> chunks) override;
  void OnGone(Version version, Step unfinished) override;
  void OnExamine(Step step) override;

  void MoveTo(Step step);
  void BeginStep(Step step);
  bool training() const;
  Range LeaseOf(Step step) const;
  void ChooseVersions(ShardLinks& shards);
  std::vector<SliceKey> Upcoming() const;

  // Starts a task that counts as being busy.
  template <typename Work, typename Done>
  void Compute(Work work, Done done);
  bool TryToRun(SliceKey key);
  void Train(int lane, SliceKey key, std::unique_ptr<Batch> batch, WeightsPtr weights);
  void Evaluate(int lane, SliceKey key, std::unique_ptr<Batch> batch, WeightsPtr weights);
  void Add(StepSum::Addition addition);
  void Read(StepSum::Partial partial);
  // Something has failed on this host. That ends this worker, and others take its slices.
  void Quit(const absl::Status& error) { out_.Finish(error); }

  Outbox& out_;
  const Workload& workload_;
  const bool leave_root_;
  Observer& observer_;
  Loader loader_;
  std::vector<int> idle_;
  int computing_ = 0;
  int64_t timed_slices_ = 0;
  absl::Duration timed_;

  Range full_lease_;
  Range short_lease_;
  std::optional<Evaluation> evaluation_;
  std::map<Version, WeightsPtr> weights_;  // Whole versions; null while they are being loaded.

  // These tell a task whether its result is still wanted.
  int64_t rollbacks_ = 0;
  int64_t sums_ = 0;

  Step step_;  // The oldest that may be unfinished.
  StepSum sum_;
  bool examining_ = false;  // The step's slices are computed only to find a fault in them.
  std::vector<FinishedNode> unsent_;
  Step pushed_step_;
};

}  // namespace tally
