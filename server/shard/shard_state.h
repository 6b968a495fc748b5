#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "common/protocol/machine.h"
#include "common/protocol/schedule.h"
#include "server/optimizer/optimizer.h"
#include "server/shard/chunk_sum.h"
#include "server/shard/shard_memory.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// The numbers that one server holds: its chunks' versions, sums and optimizer state. It has only
// handles on them, and takes each chunk through a step in tasks on its ShardMemory.
class ShardState {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // `data` is as workers get it.
    virtual void OnChunkMade(Version version, ChunkId chunk, const Payload& data) = 0;
    // All chunks have reached `version()`. `totals` are those of the step before, by part.
    virtual void OnVersionMade(absl::Span<const Totals> totals) = 0;
    // Never in a sweep, where the part goes on until its loss shows the damage.
    virtual void OnDiverged(const absl::Status& error) = 0;
    // The slices of the step in progress disagree, so it will never be applied.
    virtual void OnRefused(const absl::Status& error) = 0;
    virtual void OnMemoryFailed(const absl::Status& error) = 0;
  };

  static absl::StatusOr<std::unique_ptr<ShardState>> Create(const proto::Setup& setup, int shard,
                                                            int servers,
                                                            const MakeShardMemory& make_memory,
                                                            Outbox& out, Observer& observer);

  const Schedule& schedule() const { return schedule_; }
  const Layout& layout() const { return layout_; }
  int64_t bytes() const { return bytes_; }

  // Takes one chunk of the version to start from. Version 0 needs no more than its weights. Nothing
  // below works until all have come.
  absl::Status Initialize(ChunkState state);
  bool initialized() const { return version_ >= first_version_; }

  // Every chunk has reached `version()`, which is so the step in progress. Some have `newest()`.
  Version version() const { return version_; }
  Version newest() const { return versions_.rbegin()->first; }
  // The newest version that some chunk has, or is making.
  Version begun() const { return next_ ? version_ + 1 : version_; }
  // Visits the chunks that exist of a version. False if it has been freed.
  using Visitor = absl::FunctionRef<void(ChunkId, const Payload&)>;
  bool Visit(Version version, Visitor visit) const { return Visit(version, &Slab::chunks, visit); }
  // The same, as workers get them.
  bool VisitServed(Version version, Visitor visit) const {
    return Visit(version, &Slab::served, visit);
  }
  // The same for the version of a part that is kept as its best.
  bool VisitBest(int part, Visitor visit) const;
  // Of a version whose chunk 0 this shard has.
  const LoopState& StateOf(Version version) const { return versions_.at(version).state; }
  // Whether the chunk's part had stopped before it could make `version`.
  bool IsStopped(ChunkId chunk, Version version) const;
  // The first chunk of the first part that trains. It is on shard 0.
  ChunkId FirstLiveChunk() const;

  // Takes one chunk of a node of the step in progress. Returns how many of its slices were new.
  absl::StatusOr<int64_t> Push(ChunkId chunk, Node node, ChunkSum::Value value);
  // The lowest slice that some chunk lacks.
  int64_t FirstMissing() const;
  // The same, as of the last time that all which had come was added up.
  int64_t FirstUnsettled();

  // Begins no version beyond this one. At first, none at all.
  void Limit(Version limit);
  // See Limit in proto/link.proto. A snapshot holds the best before its own version.
  absl::Status Direct(const google::protobuf::RepeatedPtrField<proto::Limit::Part>& parts);

  // In a job that awaits verdicts: whether the step in progress now does, and its figures.
  bool measured() const { return measured_ == chunks_.size() && !verdict_; }
  proto::Measured Measures() const;
  void OnVerdict(const proto::Verdict& verdict);
  // All chunks at `version()`, which must be `begun()`. Copies nothing.
  std::vector<ChunkState> Snapshot();
  // For a task: brings chunks of a snapshot or a visit to the host.
  absl::StatusOr<std::vector<ChunkState>> Export(std::vector<ChunkState> chunks) const;

  // Stops for good, and calls the observer no more. It may be destroyed once it is idle.
  void Retire() { retired_ = true; }
  bool idle() const { return additions_ + applications_ == 0; }

 private:
  struct Chunk {
    ChunkId id;
    Range range;  // Within a version's slab. Empty if the chunk is frozen.
    ChunkOptimizer optimizer;
    ChunkSum sum;
    std::vector<ChunkSum::Value> root;  // While it waits to be applied.
    double squares = 0;
    Payload best;
    Payload resting;  // Its weights, if it is frozen or has stopped.
    std::optional<Version> stopped_at;
    std::vector<Payload> past;  // As of then.
  };
  // One version. Its chunks lie side by side, so a worker in this process need not copy them.
  struct Slab {
    Floats floats;
    std::vector<Payload> chunks;  // Empty until made.
    std::vector<Payload> served;
    LoopState state;
  };

  // Chunks of one part that wait to go into the same task.
  template <typename Item>
  struct Gathered {
    std::vector<size_t> indices;
    std::vector<Item> items;
    int64_t seen = 0;  // With those that need no task.
  };

  ShardState(Layout layout, const proto::Setup& setup, Schedule schedule, int shard, int servers,
             Outbox& out, Observer& observer);

  absl::StatusOr<size_t> IndexOf(ChunkId chunk) const;

  bool Visit(Version version, std::vector<Payload> Slab::* form, Visitor visit) const;
  Slab& SlabOf(Version version);
  std::vector<Payload> PastOf(size_t index) const;
  void AdvanceAll();
  void Advance(size_t index);
  void StartAddition(size_t index, ChunkSum::Addition addition);
  ShardMemory::Root RootOf(size_t index);
  // Adds a chunk, with its item if it needs a task. Returns the items that are due, in order.
  template <typename Item>
  Gathered<Item> Gather(std::vector<Gathered<Item>>& by_part, size_t index,
                        std::optional<Item> item) const;
  void StartMeasuring(size_t index);
  void StartApply(size_t index);
  // Nothing if the chunk is only carried over.
  std::optional<ShardMemory::Update> PlanUpdate(size_t index);
  // Whether a result of the memory is to be used.
  bool Accept(const absl::Status& status);
  void CarryOver(size_t index, Totals totals);
  Payload NextOf(size_t index) const;
  void Publish(size_t index, Totals totals, Payload served);

  Outbox& out_;
  Observer& observer_;
  const Layout layout_;
  const std::vector<proto::Optimizer> settings_;
  const ParamGroups param_groups_;
  const Schedule schedule_;
  const int shard_;
  const bool awaits_verdicts_;
  const int staleness_;

  std::vector<Chunk> chunks_;
  const int64_t bytes_;
  std::unique_ptr<ShardMemory> memory_;

  std::map<Version, Slab> versions_;
  const Version first_version_;
  Version version_;
  int64_t behind_;  // Chunks that have yet to reach the version after.
  Floats next_;     // Their slab, once one has begun.
  Version limit_;
  std::vector<proto::Limit::Part> directions_;  // By part.
  std::vector<Totals> totals_;                  // By part.
  size_t measured_ = 0;                         // Chunks.
  std::optional<proto::Verdict> verdict_;
  int64_t settled_ = 0;

  std::vector<Gathered<ShardMemory::Root>> to_measure_;  // By part.
  std::vector<Gathered<ShardMemory::Update>> to_apply_;

  // Running tasks.
  int64_t additions_ = 0;
  int64_t applications_ = 0;
  bool retired_ = false;
};

}  // namespace tally
