#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "cuda/memory/gpu_group.h"
#include "cuda/slice/slice_plan.h"
#include "model/backend.h"
#include "server/shard/shard_memory.h"

namespace tally {

// Computes with cuDNN, cuBLAS and kernels of its own. A lane is a stream on one of the GPUs, which
// take lanes in turn.
class CudaBackend final : public Backend {
 public:
  // `api` must outlive all that the back end makes, payloads included.
  CudaBackend(const cuda::Api& api, std::vector<int> ordinals, cuda::ProfileHook profile_hook = {})
      : api_(api), ordinals_(std::move(ordinals)), profile_hook_(std::move(profile_hook)) {}

  absl::StatusOr<CompiledModel> Compile(const Graph& graph,
                                        const CompileOptions& options) const override;
  bool is_accelerator() const override { return true; }

  // For a shard beside models of so many lanes.
  absl::StatusOr<std::unique_ptr<ShardMemory>> ShardMemoryFor(
      int lanes, const ShardMemory::Options& options) const;

 private:
  // The same for all that use as many GPUs, while any of them lives.
  std::shared_ptr<cuda::GpuGroup> GroupFor(int lanes) const;

  const cuda::Api& api_;
  const std::vector<int> ordinals_;
  const cuda::ProfileHook profile_hook_;
  mutable absl::Mutex mutex_;
  mutable std::map<int, std::weak_ptr<cuda::GpuGroup>> groups_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tally
