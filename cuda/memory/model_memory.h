#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "cuda/memory/device_batch.h"
#include "cuda/memory/gpu_group.h"
#include "cuda/pool.h"
#include "model/backend.h"

namespace tally::cuda {

// A flat vector on each of a model's GPUs, at rest.
struct DeviceWeights final : Weights {
  Location location;
  Floats own;                 // What keeps it: either this,
  std::vector<Payload> lent;  // or a shard's chunks.
  bool rounds = false;        // See SliceArguments.
  int64_t stamp = 0;          // No two of one model have the same.
};

struct Gradient : DeviceArray {
  Gradient(const std::shared_ptr<GpuGroup>& group, int rank, int64_t size, size_t bands)
      : DeviceArray(group, {rank}, size, bands), stream(group->gpu(rank)) {}

  float* data() const { return on(home()); }

  // For additions into it. On a shared stream, each level of the tree would wait for the last band
  // of the level below.
  Stream stream;
};

struct DeviceBuffer final : Buffer {
  std::shared_ptr<Gradient> gradient;
  mutable Floats download;  // Pinned. Set by the first Read.
};

// The weights, gradients and batches of one model. Add and Lend only queue work, so the host runs
// ahead of a backward pass.
class ModelMemory final : public Memory {
 public:
  // Lanes take `ranks` in turn. `bands` cover the flat vector, in order.
  ModelMemory(const Graph& graph, const CompileOptions& options, std::shared_ptr<GpuGroup> group,
              std::vector<int> ranks, std::vector<Range> bands);

  absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int lane) override;
  absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) override;
  absl::Status Add(Buffer& left, const Buffer& right) override;
  absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) override;
  absl::StatusOr<Payload> Lend(const Buffer& buffer, ChunkId chunk) override;
  absl::Status Stage(Batch& batch) override;

 private:
  struct Pinned {
    Pinned(const Gpu& gpu, int64_t size) : floats(gpu.AllocatePinned<float>(size)) {}
    Owned<float*> floats;
  };
  struct PerGpu {
    explicit PerGpu(const Gpu& gpu) : downloads(gpu) {}

    Pool<Gradient> gradients;
    Pool<Pinned> pinned;  // Only `downloads` writes these, so an abandoned copy cannot come late.
    std::unique_ptr<DeviceArray> inbox;  // For a gradient from another GPU.
    Stream downloads;
  };

  // From a pool of things on the first GPU, which may have to allocate.
  template <typename T, typename Size>
  std::shared_ptr<T> Take(const Pool<T>& pool, Size size) {
    const absl::MutexLock lock(group_->mutex());
    return pool.Acquire(group_->gpu(ranks_[0]), size);
  }

  // Whether the chunks lie side by side, in order, in one array.
  bool IsWhole(absl::Span<const Payload> chunks) const;
  void Gather(absl::Span<const Payload> chunks, const DeviceArray& to);
  void Upload(absl::Span<const Payload> chunks, const DeviceArray& to);
  void AddAcrossGpus(const Gradient& left, const Gradient& right, size_t band);
  absl::StatusOr<Floats> Download(const DeviceBuffer& buffer);

  const Layout layout_;
  const bool rounds_sums_;
  const DeviceBatch::Shape batch_shape_;
  const std::shared_ptr<GpuGroup> group_;
  const std::vector<int> ranks_;
  const std::vector<Range> bands_;

  std::atomic<int64_t> stamps_ = 0;
  Pool<DeviceArray> versions_;
  Pool<Pinned> uploads_;
  Pool<DeviceBatch> batches_;
  std::deque<PerGpu> per_gpu_;  // By rank.
};

}  // namespace tally::cuda
