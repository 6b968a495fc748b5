#pragma once

#include <optional>
#include <vector>

#include "server/shard/shard_memory.h"
#include "server/shard/shard_plan.h"
#include "server/shard/version_store.h"

namespace tally {

// The weights that a shard keeps beyond its recent versions: each part's best, and those of chunks
// that no longer change, since they are frozen or their part has stopped.
class RetainedWeights {
 public:
  // Keeps references to all arguments.
  RetainedWeights(const ShardPlan& plan, ShardMemory& memory, const VersionStore& versions)
      : plan_(plan), memory_(memory), versions_(versions), chunks_(plan.chunks.size()) {}

  // Takes a chunk of the version that the generation starts from.
  void Restore(size_t index, const ChunkState& state);
  // Adds the chunk's best and its past to a checkpoint's state.
  void Save(size_t index, ChunkState& state) const;

  // These two take the chunk as it is at the present version.
  void KeepAsBest(size_t index);
  void Stop(size_t index);

  // False if the part has no best.
  bool VisitBest(int part, VersionStore::Visitor visit) const;
  bool IsStopped(size_t index) const { return chunks_[index].stopped_at.has_value(); }
  // Whether its part had stopped before it could make `version`.
  bool IsStopped(ChunkId chunk, Version version) const;

  // The weights of a chunk that no longer changes, in a copy that keeps no version alive. Otherwise
  // empty, and so for a chunk that has stopped until it is given that copy.
  const Payload& Constant(size_t index) const { return chunks_[index].constant; }
  void SetConstant(size_t index, Payload copy) { chunks_[index].constant = std::move(copy); }

 private:
  struct Chunk {
    Payload best;
    Payload constant;
    std::optional<Version> stopped_at;
    std::vector<Payload> past;  // As of then.
  };

  const ShardPlan& plan_;
  ShardMemory& memory_;
  const VersionStore& versions_;
  std::vector<Chunk> chunks_;
};

}  // namespace tally
