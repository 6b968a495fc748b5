#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/ids.h"
#include "common/range.h"
#include "proto/plan.pb.h"

namespace tally {

using Shape = std::vector<int64_t>;

// The product of the extents, or INT64_MAX if that overflows.
int64_t Elements(absl::Span<const int64_t> shape);

// A model's tensors as ranges of one flat vector, and that vector's chunks.
class Layout {
 public:
  static constexpr int64_t kAlignment = 64;               // Floats: 256 bytes.
  static constexpr int64_t kMaxChunk = int64_t{1} << 18;  // Floats: 1 MiB.
  static constexpr int64_t kMaxSize = int64_t{1} << 36;   // Floats: 256 GiB.

  // The piece of a tensor that lies in a chunk.
  struct Segment {
    int tensor;
    Range range;  // From the start of the chunk.
  };
  struct Chunk {
    Range range;
    int part;
    std::vector<Segment> segments;
  };

  // Gives the tensors their offsets, in order.
  static absl::StatusOr<Layout> Pack(proto::Layout tensors);
  // Checks a layout that came from elsewhere.
  static absl::StatusOr<Layout> Parse(proto::Layout layout);

  const proto::Layout& proto() const { return proto_; }
  // In floats, with padding.
  int64_t size() const { return chunks_.back().range.hi; }
  // The number of weights, without statistics; and of those, the frozen.
  int64_t Parameters() const;
  int64_t FrozenParameters() const;

  int num_tensors() const { return proto_.tensors_size(); }
  const proto::Tensor& tensor(int index) const { return proto_.tensors(index); }
  Range RangeOf(int tensor) const;

  int64_t num_chunks() const { return std::ssize(chunks_); }
  const Chunk& chunk(ChunkId id) const { return chunks_[id.value()]; }
  // Whether there is such a chunk, and it is `bytes` long.
  bool Fits(ChunkId id, size_t bytes) const;

  // Chunks are dealt out in turn. They are of one size, so shards are balanced.
  static int OwnerOf(ChunkId id, int servers) { return static_cast<int>(id.value() % servers); }
  std::vector<ChunkId> ChunksOf(int shard, int servers) const;
  std::vector<ChunkId> AllChunks() const { return ChunksOf(0, 1); }
  // In floats.
  int64_t SizeOfChunks(absl::Span<const ChunkId> ids) const;

 private:
  explicit Layout(proto::Layout layout);
  void CutPart(int first_tensor, int end_tensor);

  proto::Layout proto_;
  std::vector<Chunk> chunks_;
};

}  // namespace tally
