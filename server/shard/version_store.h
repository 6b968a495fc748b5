#pragma once

#include <map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/numbers/floats.h"
#include "common/numbers/totals.h"
#include "server/shard/shard_memory.h"
#include "server/shard/shard_plan.h"

namespace tally {

// A shard's recent versions of the weights. The next one is made chunk by chunk, and the oldest is
// freed as that begins.
class VersionStore {
 public:
  using Visitor = absl::FunctionRef<void(ChunkId, const Payload&)>;

  struct Chunk {
    Payload exact;
    Payload served;  // As workers get it.
  };

  // It begins before the plan's first version, which is so the first to be made. Keeps references
  // to both arguments.
  VersionStore(const ShardPlan& plan, ShardMemory& memory);

  // Every chunk has reached `version()`, which is so the step in progress. Some have `newest()`.
  Version version() const { return version_; }
  Version newest() const { return versions_.rbegin()->first; }
  // The newest version that some chunk has, or is making.
  Version begun() const { return next_ ? version_ + 1 : version_; }

  // Visit the chunks that exist of a version. False if it has been freed.
  bool VisitExact(Version version, Visitor visit) const;
  bool VisitServed(Version version, Visitor visit) const;
  // Of a version whose chunk 0 this shard has.
  const LoopState& StateOf(Version version) const { return versions_.at(version).state; }

  // One chunk at `version()`, and where its floats start.
  const Chunk& Present(size_t index) const { return versions_.at(version_).chunks[index]; }
  Floats PresentFloats(size_t index) const;
  // The versions of it before that, as many as staleness needs, newest first.
  std::vector<Payload> Past(size_t index) const;
  // For a checkpoint's versions before its own.
  void AddPast(Version version, size_t index, Chunk chunk);

  // The rest makes the next version.
  void Begin();
  Floats NextFloats(size_t index) const;  // Where the chunk's new weights are to be written.
  void SetNextState(LoopState state);
  bool HasNext(size_t index) const;
  // Returns whether it was the last, so that `version()` has moved on.
  bool Publish(size_t index, Chunk chunk);
  // The same for the shard's embedding tables, which count as one more chunk.
  bool PublishRows();

 private:
  // Its chunks lie side by side, so a worker in this process need not copy them.
  struct Entry {
    Floats floats;
    std::vector<Chunk> chunks;  // Empty until made.
    LoopState state;
  };

  Entry& EntryOf(Version version);
  Entry& NextEntry();
  bool CountPublished();
  bool Visit(Version version, Payload Chunk::* form, Visitor visit) const;

  const ShardPlan& plan_;
  ShardMemory& memory_;
  std::map<Version, Entry> versions_;
  Version version_;
  size_t published_ = 0;  // Chunks of the next version.
  Floats next_;           // Its array, once it has begun.
};

}  // namespace tally
