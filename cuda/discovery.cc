#include "cuda/discovery.h"

#include <numeric>
#include <utility>

#include "common/base/errors.h"
#include "cuda/api.h"
#include "cuda/backend.h"

namespace tally::cuda {
namespace {

// The least that CUDA 13 compiles for.
constexpr std::pair kOldestCapability{7, 5};

absl::StatusOr<std::string> NameOf(const Api& api, int ordinal) {
  cudaDeviceProp gpu{};
  if (const cudaError_t error = api.cudaGetDeviceProperties.call(&gpu, ordinal)) {
    return InputError("GPU ", ordinal, " does not answer (", api.cudaGetErrorString.call(error),
                      "); choose others with --gpus");
  }
  if (std::pair(gpu.major, gpu.minor) < kOldestCapability) {
    return InputError("GPU ", ordinal, " (", gpu.name, ") has compute capability ", gpu.major, ".",
                      gpu.minor, ", below ", kOldestCapability.first, ".", kOldestCapability.second,
                      "; choose others with --gpus");
  }
  return gpu.name;
}

}  // namespace

absl::StatusOr<FoundGpus> FindGpus(const std::vector<int>& wanted) {
  ASSIGN_OR_RETURN(const Api* api, HostApi());
  ASSIGN_OR_RETURN(const int count, CountGpus(*api));
  std::vector<int> ordinals = wanted;
  if (ordinals.empty()) {
    ordinals.resize(count);
    std::iota(ordinals.begin(), ordinals.end(), 0);
  }
  auto backend = std::make_unique<CudaBackend>(*api, ordinals);
  FoundGpus found{.ordinals = ordinals,
                  .shard_memory = std::bind_front(&CudaBackend::ShardMemoryFor, backend.get())};
  found.backend = std::move(backend);
  for (const int ordinal : ordinals) {
    if (ordinal >= count) {
      return InputError("there is no GPU ", ordinal, " among the ", count,
                        " visible; count from 0 in --gpus");
    }
    ASSIGN_OR_RETURN(found.names.emplace_back(), NameOf(*api, ordinal));
  }
  return found;
}

}  // namespace tally::cuda
