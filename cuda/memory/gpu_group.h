#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/numbers/floats.h"
#include "cuda/exchange.h"
#include "cuda/stream.h"

namespace tally::cuda {

class DeviceArray;

// A place in a DeviceArray.
struct Location {
  const DeviceArray* array = nullptr;  // Null for the host's memory.
  int64_t offset = 0;

  float* on(int rank) const;
};

// The GPUs that one process uses, and what its models and its shard share there. Thread-safe.
class GpuGroup {
 public:
  GpuGroup(const Api& api, const std::vector<int>& ordinals);

  int size() const { return static_cast<int>(gpus_.size()); }
  const Gpu& gpu(int rank) const { return gpus_[rank]; }
  absl::Status status() const { return gpus_[0].status(); }
  // Of the fullest GPU, before the group took any.
  int64_t free_bytes() const { return free_bytes_; }

  // Those that compute one of a sweep's parts. GPUs are dealt to parts in turn, so nothing crosses
  // between them unless there are more of them than parts.
  std::vector<int> RanksOf(int part, int parts) const;

  // Hold the mutex while queueing on its streams. An allocation takes it too: that may wait for a
  // whole GPU, which must not happen when only half of a transfer has been issued.
  Exchange& exchange() { return exchange_; }
  absl::Mutex& mutex() { return mutex_; }
  // For copies that depend on no other work. Wait for each at once.
  Stream& copies(int rank) { return copies_[rank]; }

  Location Find(const void* address) const;
  Location Find(const Payload& payload) const { return Find(payload.chunk_begin()->data()); }

 private:
  friend class DeviceArray;

  const std::vector<Gpu> gpus_;
  int64_t free_bytes_;
  absl::Mutex mutex_;
  Exchange exchange_;
  std::deque<Stream> copies_;

  mutable absl::Mutex arrays_mutex_;
  std::map<uintptr_t, const DeviceArray*> arrays_ ABSL_GUARDED_BY(arrays_mutex_);
};

// Floats with a copy on each of some GPUs, zeroed at first. The first copy's address stands for
// them all: it is what handles point to, and what the group finds the array by.
class DeviceArray {
 public:
  // `events` is the size of `last_uses`.
  DeviceArray(std::shared_ptr<GpuGroup> group, const std::vector<int>& ranks, int64_t size,
              size_t events = 0);
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray();

  int64_t size() const { return size_; }
  int home() const { return home_; }
  float* on(int rank) const { return copies_[rank].get(); }

  // A gradient is handed from stream to stream while work on it is still queued, band by band.
  // Each waits for the band's event, and records it anew. That order holds across owners too.
  // Other arrays have no events, and are handed on only once they are at rest.
  const std::vector<Event>& last_uses() const { return last_uses_; }

  static Floats Handle(const std::shared_ptr<const DeviceArray>& array) {
    return {array, array->on(array->home())};
  }

 private:
  const std::shared_ptr<GpuGroup> group_;
  const int64_t size_;
  const int home_;
  std::vector<Owned<float*>> copies_;  // By rank.
  std::vector<Event> last_uses_;
};

inline float* Location::on(int rank) const { return array->on(rank) + offset; }

}  // namespace tally::cuda
