#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/strings/cord.h"

namespace tally {

// Immutable, reference-counted bytes. They cross a link between threads, and enter gRPC, uncopied.
using Payload = absl::Cord;

// An array aligned for vector code. Copies share it.
using Floats = std::shared_ptr<float[]>;

constexpr size_t kHugePage = 2 << 20;
// For as much of the memory as can have them, before it is first written.
void PreferHugePages(void* start, size_t bytes);

// Zeroed.
Floats AllocateFloats(int64_t size);
// Zeroed floats that are only to be copied, and then dropped. glibc cannot fit an aligned block
// into the hole that the last one left (its bug 14581), so a stream of arrays from AllocateFloats
// would grow the heap.
Floats AllocateUnalignedFloats(int64_t size);

// Recycles arrays of one size, so that steps allocate none once the first few have run.
// Thread-safe; arrays may outlive the pool.
class FloatPool {
 public:
  explicit FloatPool(int64_t size);

  // Zeroed if new, and otherwise as its last user left it. Returns to the pool when dropped.
  Floats Acquire() const;

 private:
  struct FreeList;
  std::shared_ptr<FreeList> free_list_;
};

// A payload that points into `floats` and keeps it alive. Those floats must not change again.
Payload Share(Floats floats, int64_t offset, int64_t size);

// The payload's floats where they lie, or null if they are in pieces or unaligned.
const float* FloatsInPlace(const Payload& payload);

// The payload's floats: in place if possible, and otherwise copied into `scratch`.
const float* ReadFloats(const Payload& payload, std::vector<float>& scratch);

void CopyFloats(const Payload& payload, float* destination);

constexpr int64_t FloatBytes(int64_t floats) {
  return floats * static_cast<int64_t>(sizeof(float));
}

}  // namespace tally
