#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"

namespace tally {

// Makes a model's safetensors file in pieces, each from a few chunks, so that whoever writes it
// need never hold the model. The file has nothing but the tensors: no time, host or cluster.
class SafetensorsEncoder {
 public:
  // A piece takes more only to finish a tensor that is not row-major, which is reordered whole.
  static constexpr int64_t kChunksPerPiece = 8;

  explicit SafetensorsEncoder(Layout layout);

  const Layout& layout() const { return layout_; }
  int64_t file_bytes() const { return file_bytes_; }
  int num_pieces() const { return static_cast<int>(pieces_.size()); }

  const std::vector<ChunkId>& ChunksOf(int piece) const { return pieces_[piece].chunks; }
  // Takes those chunks, in that order, and shares their memory. The pieces, end to end, are the
  // file.
  Payload Encode(int piece, absl::Span<const Payload> chunks) const;

  // All chunks of the model, from its whole file. Fails on the file of another layout.
  absl::StatusOr<std::vector<Payload>> Decode(Payload file) const;

 private:
  // The bytes that one chunk has of a tensor.
  struct Excerpt {
    int tensor;
    size_t chunk;  // Its place in the piece.
    Range bytes;
  };
  struct Piece {
    std::vector<ChunkId> chunks;
    std::vector<Excerpt> excerpts;
  };

  void CutIntoPieces();

  Layout layout_;
  std::vector<int> tensors_;  // In the file's order.
  std::string header_;
  int64_t file_bytes_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace tally
