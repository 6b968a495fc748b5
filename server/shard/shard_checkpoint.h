#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/link.pb.h"
#include "server/embeddings/embedding_store.h"
#include "server/shard/shard_state.h"
#include "server/store/checkpoint_files.h"

// The work of a shard's disk tasks.
namespace tally {

// Returns the chunks that a Setup names, and fills `stores`. ResourceExhausted if those pass `cap`.
absl::StatusOr<std::vector<ChunkState>> LoadShard(const CheckpointFiles& files,
                                                  const proto::Setup& setup, int shard,
                                                  absl::Span<EmbeddingStore> stores, int64_t cap);

// Takes the state's Snapshot, whose rows must not change meanwhile. It leaves the time to the
// caller.
proto::Saved SaveShard(const CheckpointFiles& files, const proto::Release& release,
                       ShardState& state, std::vector<ChunkState> chunks);

}  // namespace tally
