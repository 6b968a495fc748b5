#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/types/span.h"
#include "cuda/stream.h"

namespace tally::cuda {

// Moves floats between the GPUs of a group with NCCL, and never adds them: NCCL's reductions choose
// their own order. A rank is a GPU's place in the group.
//
// Not thread-safe. Each transfer is issued whole, from one thread, on one stream for each GPU. So
// all GPUs see transfers in the same order, and none can wait for another in a circle.
class Exchange {
 public:
  // The table must have NCCL.
  explicit Exchange(const std::vector<Gpu>& gpus);

  // Where a rank's part in each transfer is queued.
  Stream& stream(int rank) { return streams_[rank]; }

  void Send(int sender, const float* from, int receiver, float* to, int64_t count);
  // From the first of `arrays`, which are by rank, to the others.
  void Broadcast(absl::Span<float* const> arrays, int64_t count);

 private:
  std::vector<Owned<ncclComm_t>> communicators_;
  std::deque<Stream> streams_;
};

}  // namespace tally::cuda
