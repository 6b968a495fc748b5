#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"
#include "server/optimizer/optimizer.h"
#include "server/store/checkpoint_files.h"

namespace tally {

// Where a shard's numbers lie, and what computes with them: the host, or the GPUs of a worker in
// the same process. Both give the same bits.
//
// The payloads and floats that pass through it are handles. They point to where the numbers lie,
// and the shard never reads them. Thread-safe; handles may outlive it.
class ShardMemory {
 public:
  struct Options {
    const Layout& layout;  // It outlives the memory.
    int64_t version_size;  // The floats of all the shard's chunks that are not frozen.
    bool rounds_sums;      // For `wire: bf16`.
  };

  // A chunk whose sum is complete.
  struct Root {
    ChunkId chunk;
    std::vector<Payload> nodes;  // The root of its sum tree, or the root's two children.
    Totals totals;
    ChunkOptimizer* optimizer;
  };
  struct Update {
    Root root;
    StepFactors factors;
    Floats weights;  // These two start at the chunk.
    Floats new_weights;
  };
  struct Updated {
    absl::Status finite;  // Otherwise it names the tensor.
    Payload served;
  };

  virtual ~ShardMemory() = default;

  // Whether Measure and Apply want all of a part's chunks in one call, or each as soon as it can.
  virtual bool takes_whole_parts() const = 0;
  // Of a chunk of a node, as workers push it.
  virtual size_t NodeBytes(int64_t floats) const = 0;

  // These are quick. A failure shows in the next call that returns a status.
  virtual Floats NewVersion() = 0;
  // Copies a chunk of weights, from the host or from this memory, into a version.
  virtual void Write(const Payload& weights, float* to) = 0;
  // A copy of the same that keeps no version alive.
  virtual Payload CopyOf(ChunkId chunk, const Payload& weights) = 0;
  // A chunk of weights as workers get it.
  virtual Payload Served(ChunkId chunk, const Payload& weights) = 0;

  // These move a chunk's numbers here from the host, and back.
  virtual absl::StatusOr<ChunkState> Import(ChunkState state) = 0;
  virtual absl::StatusOr<ChunkState> Export(ChunkState state) = 0;

  // These are for tasks. The last two take chunks of one part, in order, and answer for each.
  virtual absl::StatusOr<Payload> Add(ChunkId chunk, const Payload& left, const Payload& right) = 0;
  virtual absl::StatusOr<std::vector<double>> Measure(absl::Span<const Root> roots) = 0;
  virtual absl::StatusOr<std::vector<Updated>> Apply(absl::Span<const Update> updates) = 0;
};

using MakeShardMemory =
    std::function<absl::StatusOr<std::unique_ptr<ShardMemory>>(const ShardMemory::Options&)>;

}  // namespace tally
