#include "cuda/gpu.h"

#include <utility>

#include "common/base/errors.h"

namespace tally::cuda {
namespace {

thread_local const std::string* error_place = nullptr;

}  // namespace

ErrorPlace::ErrorPlace(const std::string& place) { error_place = &place; }
ErrorPlace::~ErrorPlace() { error_place = nullptr; }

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
      "GPU ", ordinal_, " failed in ", symbol, " (", explanation, ")",
      error_place == nullptr ? "" : " at " + *error_place,
      "; check with nvidia-smi that it is healthy and has memory free, or use --device cpu")));
}

void Gpu::Fail(const absl::Status& error) const {
  const absl::MutexLock lock(error_->mutex);
  error_->status.Update(error);
  error_->happened = true;
}

void Gpu::SetOutOfMemoryRemedy(std::string remedy) const {
  const absl::MutexLock lock(error_->mutex);
  error_->remedy = std::move(remedy);
}

void* Gpu::AllocateBytes(size_t bytes) const {
  if (!Enter()) return nullptr;
  void* memory = nullptr;
  const cudaError_t error = api_->cudaMalloc.call(&memory, bytes);
  if (error == cudaErrorMemoryAllocation) {
    size_t free = 0;
    size_t total = 0;
    Call(&Api::cudaMemGetInfo, &free, &total);
    absl::ReleasableMutexLock lock(error_->mutex);
    const std::string remedy = error_->remedy;
    lock.Release();
    Fail(absl::ResourceExhaustedError(
        absl::StrCat("GPU ", ordinal_, " has too little memory: the job needs ", Bytes(bytes),
                     " more, and ", Bytes(free), " of ", Bytes(total), " is free; ", remedy)));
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
