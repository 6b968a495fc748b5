#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "cuda/memory/gpu_group.h"
#include "server/shard/shard_memory.h"

namespace tally::cuda {

// Keeps a shard on the GPUs of the worker beside it. It takes the chunks that ModelMemory lends,
// and serves chunks that ModelMemory loads where they lie.
//
// Each of a part's GPUs owns a run of its chunks, with their optimizer state. In a step, it gets
// those chunks of the root's nodes, updates them in one launch, and sends the new weights to the
// others. So every GPU has each version whole.
absl::StatusOr<std::unique_ptr<ShardMemory>> GpuShardMemory(const std::shared_ptr<GpuGroup>& group,
                                                            const ShardMemory::Options& options);

}  // namespace tally::cuda
