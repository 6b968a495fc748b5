#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/base/ids.h"
#include "common/base/range.h"
#include "common/numbers/embedding_table.h"
#include "proto/plan.pb.h"

namespace tally {

using Shape = std::vector<int64_t>;

// The product of the extents, or INT64_MAX if that overflows.
int64_t Elements(absl::Span<const int64_t> shape);

// The size of an element of a type that safetensors names; 0 if it is unknown.
int64_t BytesPerElement(std::string_view type);
// Without padding.
int64_t BytesOf(const proto::Tensor& tensor);

// A model's tensors as ranges of one flat vector, and that vector's chunks; and beside those, its
// embedding tables. A model that has nothing but tables gets one chunk without a tensor, which
// carries each step's totals.
class Layout {
 public:
  static constexpr int64_t kAlignment = 64;               // Floats: 256 bytes.
  static constexpr int64_t kMaxChunk = int64_t{1} << 18;  // Floats: 1 MiB.
  // A tensor that is `whole` may make its chunk longer, up to what a message takes: 60 MiB.
  static constexpr int64_t kMaxWholeTensor = int64_t{15} << 20;
  static constexpr int64_t kMaxSize = int64_t{1} << 36;  // Floats: 256 GiB.

  // The piece of a tensor that lies in a chunk.
  struct Segment {
    int tensor;
    Range range;  // From the start of the chunk.
  };
  struct Chunk {
    Range range;
    int part;
    std::vector<Segment> segments;
    bool frozen = true;  // All of its tensors are.
  };
  // One of a sweep's models. Its chunks are cut as they would be if it stood alone.
  struct Part {
    Range tensors;
    Range chunks;
  };

  // Some rows of a bounded embedding table, all of one bucket.
  struct FirstRows {
    int table;
    Range keys;
    Range range;  // In the first weights.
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

  const std::vector<EmbeddingTable>& embeddings() const { return embeddings_; }
  bool has_embeddings() const { return !embeddings_.empty(); }

  // A job's *first weights* are the vector, and then the rows of each bounded table. Those travel
  // as further chunks, whose numbers follow the vector's.
  int64_t num_first_chunks() const { return num_chunks() + std::ssize(first_rows_); }
  const FirstRows& first_rows(ChunkId id) const { return first_rows_[id.value() - num_chunks()]; }
  Range FirstRangeOf(ChunkId id) const {
    return id.value() < num_chunks() ? chunk(id).range : first_rows(id).range;
  }
  int64_t first_size() const { return FirstRangeOf(ChunkId(num_first_chunks() - 1)).hi; }
  // Fits, for any of those chunks.
  bool FitsFirst(ChunkId id, size_t bytes) const;

  const std::vector<Part>& parts() const { return parts_; }
  int num_parts() const { return static_cast<int>(parts_.size()); }
  Layout PartAlone(int part) const;

  // Each part's chunks are dealt out in turn. All but whole tensors are about as long, so shards
  // are balanced; and shard 0 sees every part. First rows go to the owner of their bucket.
  int OwnerOf(ChunkId id, int servers) const;
  // How many of the servers own a chunk, or may own rows. They are the first.
  int Owners(int servers) const;
  std::vector<ChunkId> ChunksOf(int shard, int servers) const;
  std::vector<ChunkId> AllChunks() const { return ChunksOf(0, 1); }
  // In floats.
  int64_t SizeOfChunks(absl::Span<const ChunkId> ids) const;

 private:
  explicit Layout(proto::Layout layout);
  void CutPart(int first_tensor, int end_tensor);
  void AddEmbeddingTable(const proto::EmbeddingTable& message);

  proto::Layout proto_;
  std::vector<Chunk> chunks_;
  std::vector<Part> parts_;
  std::vector<EmbeddingTable> embeddings_;
  std::vector<FirstRows> first_rows_;
};

}  // namespace tally
