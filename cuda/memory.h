#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "cuda/exchange.h"
#include "cuda/flat_vector.h"
#include "cuda/pool.h"
#include "model/backend.h"

namespace tally::cuda {

// Lanes are dealt to the GPUs of a group in turn.
inline int RankOf(int lane, const std::vector<Gpu>& gpus) {
  return lane % static_cast<int>(gpus.size());
}

// One version of the weights on every GPU.
struct Replicas {
  Replicas(const std::vector<Gpu>& gpus, int lanes, int64_t size);

  Owned<float*> staging;            // Pinned.
  std::vector<FlatVector> vectors;  // By rank.
  // Lanes read side by side, so they claim pieces but release none. Each records its own event.
  std::vector<Event> read_by_lane;
};

struct Gradient {
  // Zeroed, since no layer writes the padding between tensors.
  Gradient(const Gpu& gpu, int64_t size);

  FlatVector vector;
  // For additions into it. On a shared stream, each level of the tree would wait for the last
  // piece of the level below.
  Stream sums;
};

struct DeviceWeights final : Weights {
  std::shared_ptr<Replicas> replicas;
};

struct DeviceBuffer final : Buffer {
  int rank = 0;
  std::shared_ptr<Gradient> gradient;
  mutable Floats download;  // Pinned. Set by the first Read.
};

// The memory of a group of GPUs. Only Read waits for their work; the other calls just queue theirs.
class DeviceMemory final : public Memory {
 public:
  DeviceMemory(Layout layout, std::vector<Gpu> gpus, int lanes, bool rounds_sums);

  absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int lane) override;
  absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) override;
  absl::Status Add(Buffer& left, const Buffer& right) override;
  absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) override;

 private:
  struct Pinned {
    Pinned(const Gpu& gpu, int64_t size) : floats(gpu.AllocatePinned<float>(size)) {}
    Owned<float*> floats;
  };
  // What each GPU has.
  struct Station {
    explicit Station(const Gpu& gpu)
        : inbox(gpu.Allocate<float>(FlatVector::kPiece)), downloads(gpu) {}

    Pool<Gradient> gradients;
    Pool<Pinned> pinned;  // Only `downloads` writes these, so an abandoned copy cannot come late.
    Owned<float*> inbox;  // For one piece from another GPU.
    Stream downloads;
  };

  absl::Status status() const { return gpus_[0].status(); }

  std::shared_ptr<Replicas> AcquireReplicas();
  void Distribute(Replicas& replicas, int64_t piece);
  void QueueSum(Stream& stream, float* sum, const float* addend, int64_t size) const;
  void AddOnOneGpu(Gradient& left, FlatVector& right, int64_t piece);
  void AddAcrossGpus(const DeviceBuffer& left, const DeviceBuffer& right, int64_t piece);
  absl::StatusOr<Floats> Download(const DeviceBuffer& buffer);

  const Layout layout_;
  const std::vector<Gpu> gpus_;
  const int lanes_;
  const bool rounds_sums_;

  // Held while work is queued, and while pools grow: an allocation may wait for a whole GPU, which
  // must not happen when only half of a transfer has been issued.
  absl::Mutex mutex_;
  Pool<Replicas> replicas_;
  std::deque<Station> stations_;      // By rank.
  std::optional<Exchange> exchange_;  // With several GPUs.
  Stream uploads_;                    // To rank 0.
};

}  // namespace tally::cuda
