#pragma once

#include <cuda_runtime_api.h>

#include "cuda/kernels/kernel.h"

namespace tally::cuda {

// Queues `kernel` for the indices [0, count), where count > 0.
cudaError_t LaunchKernel(const Kernel& kernel, int count, cudaStream_t stream);

}  // namespace tally::cuda
