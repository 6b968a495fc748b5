// All that nvcc compiles.

#include "cuda/launch.h"

namespace tally::cuda {
namespace {

constexpr unsigned kThreadsPerBlock = 256;

template <typename Body>
__global__ void ForEachIndex(Body body, unsigned count) {
  const unsigned index = blockIdx.x * kThreadsPerBlock + threadIdx.x;
  if (index < count) body(static_cast<int>(index));
}

template <typename Body>
cudaError_t Launch(const Body& body, unsigned count, cudaStream_t stream) {
  const cudaLaunchConfig_t grid{.gridDim = (count + kThreadsPerBlock - 1) / kThreadsPerBlock,
                                .blockDim = kThreadsPerBlock,
                                .stream = stream};
  return cudaLaunchKernelEx(&grid, ForEachIndex<Body>, body, count);
}

}  // namespace

cudaError_t LaunchKernel(const Kernel& kernel, int count, cudaStream_t stream) {
  return std::visit([&](const auto& body) { return Launch(body, count, stream); }, kernel);
}

}  // namespace tally::cuda
