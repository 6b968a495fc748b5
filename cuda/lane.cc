#include "cuda/lane.h"

namespace tally::cuda {
namespace {

// cuBLAS repeats its bits across streams only if each has a workspace of its own, and of one size.
constexpr size_t kCublasWorkspace = 4 << 20;

ChannelSums PlanSums(Image image, int64_t examples, void* scratch) {
  const auto count = static_cast<int>(examples * image.pixels());
  return {image, count, ChannelSums::PartsFor(count), static_cast<Sums*>(scratch)};
}

}  // namespace

Lane::Lane(const Gpu& gpu, bool tf32)
    : stream_(gpu),
      cublas_workspace_(gpu.Allocate<std::byte>(kCublasWorkspace)),
      cublas_(gpu.Create(&Api::cublasCreate, &Api::cublasDestroy)),
      cudnn_(gpu.Create(&Api::cudnnCreate, &Api::cudnnDestroy)) {
  gpu.Call(&Api::cudnnSetStream, cudnn(), stream_.get());
  gpu.Call(&Api::cublasSetStream, cublas(), stream_.get());
  // After the stream, since setting that resets the workspace.
  gpu.Call(&Api::cublasSetWorkspace, cublas(), cublas_workspace_.get(), kCublasWorkspace);
  // In the default mode, an environment variable could change the precision on one host.
  gpu.Call(&Api::cublasSetMathMode, cublas(),
           tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_PEDANTIC_MATH);
}

void Lane::ReserveScratch(size_t bytes) {
  if (bytes <= scratch_bytes_) return;
  scratch_bytes_ = bytes;
  scratch_.reset();
  scratch_ = gpu().Allocate<std::byte>(bytes);
}

void Lane::ReserveChannelSums(Image image, int64_t examples) {
  ReserveScratch(sizeof(Sums) * image.channels * PlanSums(image, examples, nullptr).parts);
}

ChannelSums Lane::SumChannels(Image image, int64_t examples, const float* values,
                              const float* factors) {
  const ChannelSums sums = PlanSums(image, examples, scratch());
  stream_.Launch(int64_t{image.channels} * sums.parts, SumParts{sums, values, factors});
  return sums;
}

}  // namespace tally::cuda
