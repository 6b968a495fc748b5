#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/stream.h"

namespace tally::cuda {

// What the ops of one lane share: a stream, the libraries' handles on it, and scratch memory.
class Lane {
 public:
  Lane(const Gpu& gpu, bool tf32);
  ~Lane() { stream_.Synchronize(); }

  const Gpu& gpu() const { return stream_.gpu(); }
  Stream& stream() { return stream_; }
  cublasHandle_t cublas() const { return cublas_.get(); }
  cudnnHandle_t cudnn() const { return cudnn_.get(); }

  // Memory that is free to reuse between ops. They ask for it as they are planned.
  void ReserveScratch(size_t bytes);
  void* scratch() const { return scratch_.get(); }

  // Makes room for SumChannels on up to `examples`.
  void ReserveChannelSums(Image image, int64_t examples);
  // Queues the first of the two kernels of a sum. The result lies in the scratch memory.
  ChannelSums SumChannels(Image image, int64_t examples, const float* values, const float* factors);

 private:
  Stream stream_;
  size_t scratch_bytes_ = 0;
  Owned<std::byte*> scratch_;
  Owned<std::byte*> cublas_workspace_;
  Owned<cublasHandle_t> cublas_;
  Owned<cudnnHandle_t> cudnn_;
};

}  // namespace tally::cuda
