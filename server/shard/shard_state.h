#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "common/protocol/machine.h"
#include "server/shard/aggregator.h"
#include "server/shard/retained_weights.h"
#include "server/shard/shard_memory.h"
#include "server/shard/shard_plan.h"
#include "server/shard/shard_rows.h"
#include "server/shard/shard_tasks.h"
#include "server/shard/updater.h"
#include "server/shard/version_store.h"

namespace tally {

// One generation of a shard. It takes each chunk through each step, as far as the coordinator
// allows:
//
//   pushes -> Aggregator -> Updater -> VersionStore -> pulls
//
// These have only handles on the numbers. The ShardMemory computes with them, in tasks.
// Embedding tables go the same way, in ShardRows.
class ShardState final : private ShardRows::Observer {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // `data` is as workers get it.
    virtual void OnChunkMade(Version version, ChunkId chunk, const Payload& data) = 0;
    virtual void OnRowsMade(Version version) = 0;
    // All chunks have reached the next version. `totals` are those of the step before, by part.
    virtual void OnVersionMade(absl::Span<const Totals> totals) = 0;
    // Never in a sweep, where the part goes on until its loss shows the damage.
    virtual void OnDiverged(const absl::Status& error) = 0;
    // The slices of the step in progress disagree, so it will never be applied.
    virtual void OnRefused(const absl::Status& error) = 0;
    virtual void OnMemoryFailed(const absl::Status& error) = 0;
  };

  static absl::StatusOr<std::unique_ptr<ShardState>> Create(ShardPlan plan,
                                                            const MakeShardMemory& make_memory,
                                                            Outbox& out, Observer& observer);

  const ShardPlan& plan() const { return *plan_; }

  // Takes one chunk of the version to start from. Version 0 needs no more than its weights. Nothing
  // below works until all have come.
  absl::Status Initialize(ChunkState state);
  // Says that the embedding tables are loaded, or else that their first rows are to come.
  void InitializeRows(bool are_loaded);
  bool initialized() const { return version() >= plan_->first_version; }

  // That all chunks have reached, which is so the step in progress.
  Version version() const { return versions_.version(); }
  const VersionStore& versions() const { return versions_; }
  const RetainedWeights& retained() const { return retained_; }
  Aggregator& aggregator() { return aggregator_; }
  // Null without embedding tables.
  ShardRows* rows() { return rows_ ? &*rows_ : nullptr; }
  // The lowest slice of the step that some chunk lacks, or the rows do.
  int64_t FirstMissing() const;
  const Updater& updater() const { return updater_; }
  // The first chunk of the first part that trains. It is on shard 0.
  ChunkId FirstLiveChunk() const;

  // Begins no version beyond this one. At first, none at all.
  void Limit(Version limit);
  // See Limit in proto/link.proto. A snapshot holds the best before its own version.
  absl::Status Direct(const google::protobuf::RepeatedPtrField<proto::Limit::Part>& parts);
  void OnVerdict(const proto::Verdict& verdict);

  // All chunks at `version()`, while no later one is begun. Copies nothing.
  std::vector<ChunkState> Snapshot();
  // Visits the averaged weights. False unless all chunks are at `version`, and none is leaving it.
  bool VisitAverage(Version version, bool as_served, VersionStore::Visitor visit);
  // For a task: brings chunks of a snapshot or a visit to the host.
  absl::StatusOr<std::vector<ChunkState>> Export(std::vector<ChunkState> chunks) const;

  // Stops for good, and calls the observer no more. It may be destroyed once it is idle.
  void Retire() { tasks_.Retire(); }
  bool idle() const { return tasks_.idle(); }

 private:
  ShardState(std::unique_ptr<const ShardPlan> plan, std::unique_ptr<ShardMemory> memory,
             Outbox& out, Observer& observer);

  void OnRowsSummed(std::vector<double> squares) override;
  void OnRowsUpdated(const absl::Status& finite) override;
  void AdvanceRows();
  void PublishRows();
  void BeginStep();

  void OnRoot(size_t index, Aggregator::Root root);
  void AdvanceAll();
  void Advance(size_t index);
  // For a chunk that no longer changes.
  void CarryOver(size_t index, Totals totals);
  void OnUpdated(size_t index, const Totals& totals, const ShardMemory::Updated& updated);
  Payload NextOf(size_t index) const;
  void Publish(size_t index, Totals totals, const Payload& served);

  Observer& observer_;
  const std::unique_ptr<const ShardPlan> plan_;
  const std::unique_ptr<ShardMemory> memory_;
  ShardTasks tasks_;
  VersionStore versions_;
  RetainedWeights retained_;
  Aggregator aggregator_;
  Updater updater_;
  std::optional<ShardRows> rows_;
  bool awaits_first_rows_ = false;

  std::vector<std::optional<Aggregator::Root>> roots_;  // By chunk, while they wait to be applied.
  Version limit_;
  std::vector<proto::Limit::Part> directions_;  // By part.
  std::vector<Totals> totals_;                  // By part.
};

}  // namespace tally
