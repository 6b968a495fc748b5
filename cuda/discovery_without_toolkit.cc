#include "common/base/errors.h"
#include "cuda/discovery.h"

namespace tally::cuda {

absl::StatusOr<FoundGpus> FindGpus(const std::vector<int>& /*wanted*/) {
  return InputError(
      "this copy of tally was built without CUDA; build it where CUDA_HOME names a CUDA 13 toolkit "
      "and the headers of cuDNN and NCCL are installed");
}

}  // namespace tally::cuda
