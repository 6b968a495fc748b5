#pragma once

#include <utility>
#include <vector>

#include "cuda/api.h"
#include "model/backend.h"

namespace tally {

// Computes with cuDNN, cuBLAS and kernels of its own. A lane is a stream on one of the GPUs, which
// take lanes in turn.
class CudaBackend final : public Backend {
 public:
  // `api` must outlive all that the back end makes, payloads included.
  CudaBackend(const cuda::Api& api, std::vector<int> ordinals)
      : api_(api), ordinals_(std::move(ordinals)) {}

  absl::StatusOr<Program> Compile(const Graph& graph, const CompileOptions& options) const override;

 private:
  const cuda::Api& api_;
  std::vector<int> ordinals_;
};

}  // namespace tally
