#pragma once

#include <cstdint>

#include "cuda/gpu.h"

namespace tally::cuda {

// A point in the work of one of its GPU's streams. Until it is first recorded, it has passed.
class Event {
 public:
  explicit Event(const Gpu& gpu)
      : gpu_(gpu),
        event_(gpu.Create(&Api::cudaEventCreateWithFlags, &Api::cudaEventDestroy,
                          cudaEventDisableTiming)) {}

  cudaEvent_t get() const { return event_.get(); }
  void Synchronize() const { gpu_.Call(&Api::cudaEventSynchronize, get()); }

 private:
  Gpu gpu_;
  Owned<cudaEvent_t> event_;
};

// A queue of work on one GPU. Only Synchronize blocks, and so does the destructor: declare a stream
// after the memory that its work uses.
class Stream {
 public:
  explicit Stream(const Gpu& gpu)
      : gpu_(gpu),
        stream_(gpu.Create(&Api::cudaStreamCreateWithFlags, &Api::cudaStreamDestroy,
                           cudaStreamNonBlocking)) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { Synchronize(); }

  const Gpu& gpu() const { return gpu_; }
  cudaStream_t get() const { return stream_.get(); }

  void Launch(int64_t count, const Kernel& kernel) {
    gpu_.Call(&Api::launch, kernel, static_cast<int>(count), get());
  }
  void Zero(float* to, int64_t count) {
    gpu_.Call(&Api::cudaMemsetAsync, to, 0, count * sizeof(float), get());
  }

  // Host memory must be pinned, and stay as it is until the copy has run.
  template <typename T>
  void Copy(const T* from, T* to, int64_t count) {
    gpu_.Call(&Api::cudaMemcpyAsync, to, from, count * sizeof(T), cudaMemcpyDefault, get());
  }

  void Record(const Event& event) { gpu_.Call(&Api::cudaEventRecord, event.get(), get()); }
  // Later work waits for the event as it is recorded now. It may be another GPU's.
  void Wait(const Event& event) {
    gpu_.Call(&Api::cudaStreamWaitEvent, get(), event.get(), cudaEventWaitDefault);
  }
  void Synchronize() { gpu_.Call(&Api::cudaStreamSynchronize, get()); }

 private:
  Gpu gpu_;
  Owned<cudaStream_t> stream_;
};

}  // namespace tally::cuda
