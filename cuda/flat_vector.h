#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/layout.h"
#include "common/range.h"
#include "cuda/stream.h"

namespace tally::cuda {

// Weights or gradients on one GPU, at the layout's offsets.
//
// Streams hand it to one another in pieces, so that copies and sums overlap the layers that are
// still running. A stream claims a piece, queues its work, and releases it. That order holds across
// owners too, so a vector may return to its pool while work on it is still queued.
class FlatVector {
 public:
  // The size of the largest chunks. A small model's chunks are too short to be worth a call each.
  static constexpr int64_t kPiece = Layout::kMaxChunk;

  // The pieces that a range of floats touches.
  static Range PiecesOf(Range floats) { return {floats.lo / kPiece, CeilDiv(floats.hi, kPiece)}; }

  FlatVector(const Gpu& gpu, int64_t size) : size_(size), floats_(gpu.Allocate<float>(size)) {
    for (int64_t piece = 0; piece < pieces(); ++piece) released_.emplace_back(gpu);
  }

  float* data() const { return floats_.get(); }
  int64_t pieces() const { return CeilDiv(size_, kPiece); }
  Range RangeOf(int64_t piece) const {
    return {piece * kPiece, std::min((piece + 1) * kPiece, size_)};
  }

  // What `stream` does next comes after the piece's last release.
  void Claim(int64_t piece, Stream& stream) const { stream.Wait(released_[piece]); }
  // For a stream of this GPU.
  void Release(int64_t piece, Stream& stream) { stream.Record(released_[piece]); }
  // Blocks until the last release has happened.
  void Await(int64_t piece) const { released_[piece].Synchronize(); }

 private:
  int64_t size_;
  Owned<float*> floats_;
  std::vector<Event> released_;
};

}  // namespace tally::cuda
