#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "common/protocol/schedule.h"
#include "proto/link.pb.h"
#include "server/optimizer/optimizer_settings.h"

namespace tally {

// What one shard is to do in a generation: its Setup, checked and resolved. The shard's other
// classes name a chunk by its place in `chunks`.
struct ShardPlan {
  struct Chunk {
    ChunkId id;
    int part;
    Range range;  // Within a version's array. Empty if the chunk is frozen.
  };

  static absl::StatusOr<ShardPlan> Resolve(const proto::Setup& setup, int shard, int servers);

  absl::StatusOr<size_t> IndexOf(ChunkId chunk) const;
  // Whether the step's gradient is measured, and the step then waits for the coordinator.
  bool AwaitsVerdict(Step step) const;
  // The floats of a version's array.
  int64_t version_size() const { return chunks.empty() ? 0 : chunks.back().range.hi; }

  int shard;
  int servers;
  Layout layout;
  Schedule schedule;
  Version first_version;
  LoopState first_state;
  int staleness;
  bool rounds_sums;           // For `wire: bf16`.
  bool awaits_verdicts;       // In every step.
  bool parts_end_alone;       // As in Plan.
  bool takes_changes;         // Slices may report what an attached program's loop has changed.
  int64_t bytes;              // Of its weights.
  std::vector<Chunk> chunks;  // It may have none, if the model has embedding tables.
  std::vector<OptimizerSettings> optimizers;  // By part.
  std::vector<int64_t> measure_every;         // See Setup in proto/link.proto.
  bool has_ema = false;
  std::vector<int64_t> row_updates;  // Before the first version; see StoredRows.
};

}  // namespace tally
