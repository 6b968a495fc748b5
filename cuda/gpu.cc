#include "cuda/gpu.h"

#include "common/errors.h"

namespace tally::cuda {

std::vector<Gpu> Gpu::Group(const Api& api, const std::vector<int>& ordinals) {
  const auto error = std::make_shared<FirstError>();
  std::vector<Gpu> group;
  group.reserve(ordinals.size());
  for (const int ordinal : ordinals) group.push_back({api, ordinal, error});
  return group;
}

absl::Status Gpu::status() const {
  if (!error_->happened) return absl::OkStatus();
  const absl::MutexLock lock(error_->mutex);
  return error_->status;
}

bool Gpu::Enter() const {
  if (!error_->happened) Check(api_->cudaSetDevice, api_->cudaSetDevice.call(ordinal_));
  return !error_->happened;
}

void Gpu::Fail(const char* symbol, const char* explanation) const {
  Fail(absl::InternalError(absl::StrCat(
      "GPU ", ordinal_, " failed in ", symbol, " (", explanation,
      "); check with nvidia-smi that it is healthy and has memory free, or use --device cpu")));
}

void Gpu::Fail(const absl::Status& error) const {
  const absl::MutexLock lock(error_->mutex);
  error_->status.Update(error);
  error_->happened = true;
}

void* Gpu::AllocateBytes(size_t bytes) const {
  if (!Enter()) return nullptr;
  void* memory = nullptr;
  const cudaError_t error = api_->cudaMalloc.call(&memory, bytes);
  if (error == cudaErrorMemoryAllocation) {
    size_t free = 0;
    size_t total = 0;
    Call(&Api::cudaMemGetInfo, &free, &total);
    Fail(absl::ResourceExhaustedError(absl::StrCat(
        "GPU ", ordinal_, " has too little memory: the job needs ", Bytes(bytes), " more, and ",
        Bytes(free), " of ", Bytes(total),
        " is free; lower 'batch.slice' or --lanes, or choose an idle GPU with --gpus")));
  }
  Check(api_->cudaMalloc, error);
  return memory;
}

void* Gpu::AllocatePinnedBytes(size_t bytes) const {
  void* memory = nullptr;
  Call(&Api::cudaHostAlloc, &memory, bytes, cudaHostAllocPortable);
  return memory;
}

}  // namespace tally::cuda
