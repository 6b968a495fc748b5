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
//
// Embedding tables come last, each in the order of its keys, and their pieces are made of pages.
// First come the bounded ones, as PyTorch has them; and then the keys and the rows of each other.
class SafetensorsEncoder {
 public:
  // A piece takes more only to finish a tensor that is not row-major, which is reordered whole.
  static constexpr int64_t kChunksPerPiece = 8;

  // The rows of one bucket whose keys are from `first` to `last`.
  struct Page {
    int table;
    Key first;
    Key last;
    bool keys;  // In place of their values.
  };

  // `row_counts` has the rows of each bucket, table by table. Without it, a table that has no
  // bounds is empty.
  explicit SafetensorsEncoder(Layout layout, absl::Span<const int64_t> row_counts = {});

  const Layout& layout() const { return layout_; }
  int64_t file_bytes() const { return file_bytes_; }
  int num_pieces() const { return static_cast<int>(pieces_.size()); }

  const std::vector<ChunkId>& ChunksOf(int piece) const { return pieces_[piece].chunks; }
  // A piece has these or chunks.
  const std::vector<Page>& PagesOf(int piece) const { return pieces_[piece].pages; }
  // Takes those chunks or pages, in that order, and shares their memory. The pieces, end to end,
  // are the file.
  Payload Encode(int piece, absl::Span<const Payload> chunks) const;

  // How many bytes after the header Decode needs: all but the tables without bounds.
  int64_t decoded_bytes() const { return decoded_bytes_; }
  // The chunks of the model, as its first weights are cut. Fails on the file of another layout.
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
    std::vector<Page> pages;
    int64_t page_bytes = 0;
  };

  void CutIntoPieces();
  // `rows` has a count for each bucket.
  void AddPages(int table, bool keys, absl::Span<const int64_t> rows);

  Layout layout_;
  std::vector<int> tensors_;  // In the file's order.
  std::string header_;
  int64_t file_bytes_ = 0;
  int64_t decoded_bytes_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace tally
