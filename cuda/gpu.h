#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "cuda/api.h"

namespace tally::cuda {

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

// While it lives, an error on this thread says that it happened in `place`, such as a layer.
class ErrorPlace {
 public:
  explicit ErrorPlace(const std::string& place);
  ErrorPlace(const ErrorPlace&) = delete;
  ErrorPlace& operator=(const ErrorPlace&) = delete;
  ~ErrorPlace();
};

// The one way to call NVIDIA's libraries. Thread-safe, and cheap to copy.
//
// Tasks run on any thread, so every call first makes this GPU the thread's current one.
//
// Errors stick, as most of CUDA's own do. After the first, on any GPU of a group, calls do nothing
// and handles come back null. So code queues its work without checking, and asks for status()
// before it trusts a result or touches pinned memory.
class Gpu {
 public:
  static std::vector<Gpu> Group(const Api& api, const std::vector<int>& ordinals);

  const Api& api() const { return *api_; }
  int ordinal() const { return ordinal_; }
  absl::Status status() const;
  void Fail(const absl::Status& error) const;
  // The remedy to name if the group runs out of memory.
  void SetOutOfMemoryRemedy(std::string remedy) const;

  template <typename Signature, typename... Arguments>
  void Call(Function<Signature> Api::* function, Arguments... arguments) const {
    if (Enter()) Check(api_->*function, (api_->*function).call(arguments...));
  }

  // Even after an error: for a call that ends what another has begun.
  template <typename Signature, typename... Arguments>
  void CallAnyway(Function<Signature> Api::* function, Arguments... arguments) const {
    api_->cudaSetDevice.call(ordinal_);
    Check(api_->*function, (api_->*function).call(arguments...));
  }

  // Whether the call succeeds. Its failure is no error.
  template <typename Signature, typename... Arguments>
  bool Try(Function<Signature> Api::* function, Arguments... arguments) const {
    return Enter() && (api_->*function).call(arguments...) == 0;
  }

  // For a pair such as cudnnCreate and cudnnDestroy.
  template <typename Result, typename Handle, typename... Parameters>
  Owned<Handle> Create(Function<Result(Handle*, Parameters...)> Api::* create,
                       Function<Result(Handle)> Api::* destroy,
                       std::type_identity_t<Parameters>... arguments) const {
    Handle handle = nullptr;
    Call(create, &handle, arguments...);
    return Own(handle, destroy);
  }

  template <typename Handle, typename Signature>
  Owned<Handle> Own(Handle handle, Function<Signature> Api::* destroy) const {
    return {handle, [api = api_, ordinal = ordinal_, destroy](Handle owned) {
              api->cudaSetDevice.call(ordinal);
              (api->*destroy).call(owned);
            }};
  }

  // Neither is initialised. Both are slow, and freeing them waits for the whole GPU.
  template <typename T>
  Owned<T*> Allocate(int64_t count) const {
    return Own(static_cast<T*>(AllocateBytes(count * sizeof(T))), &Api::cudaFree);
  }
  template <typename T>
  Owned<T*> AllocatePinned(int64_t count) const {
    return Own(static_cast<T*>(AllocatePinnedBytes(count * sizeof(T))), &Api::cudaFreeHost);
  }

 private:
  struct FirstError {
    std::atomic<bool> happened = false;
    absl::Mutex mutex;
    absl::Status status ABSL_GUARDED_BY(mutex);
    std::string remedy ABSL_GUARDED_BY(mutex) = "choose an idle GPU with --gpus";
  };

  Gpu(const Api& api, int ordinal, std::shared_ptr<FirstError> error)
      : api_(&api), ordinal_(ordinal), error_(std::move(error)) {}

  // Makes this GPU current, unless there has been an error.
  bool Enter() const;

  template <typename Signature, typename Result>
  void Check(const Function<Signature>& function, Result result) const {
    if (result != 0) Fail(function.symbol, Explain(result));  // 0 is success in every library.
  }
  const char* Explain(cudaError_t error) const { return api_->cudaGetErrorString.call(error); }
  const char* Explain(cublasStatus_t error) const {
    return api_->cublasLtGetStatusString.call(error);
  }
  const char* Explain(cudnnStatus_t error) const { return api_->cudnnGetErrorString.call(error); }
  const char* Explain(ncclResult_t error) const { return api_->ncclGetErrorString.call(error); }
  void Fail(const char* symbol, const char* explanation) const;

  void* AllocateBytes(size_t bytes) const;
  void* AllocatePinnedBytes(size_t bytes) const;

  const Api* api_;
  int ordinal_;
  std::shared_ptr<FirstError> error_;
};

}  // namespace tally::cuda
