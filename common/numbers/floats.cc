#include "common/numbers/floats.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <string_view>
#include <utility>

namespace tally {

static_assert(std::endian::native == std::endian::little, "floats travel as they lie in memory");

void PreferHugePages(void* start, size_t bytes) {
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

Floats AllocateFloats(int64_t size) {
  static constexpr std::align_val_t kAlignment{256};
  auto* fresh = new (kAlignment) float[size];
  // Weights and gradients are swept whole in every step, and small pages would not fit the TLB.
  PreferHugePages(fresh, FloatBytes(size));
  std::fill_n(fresh, size, 0.0F);
  return {fresh, [](float* floats) { ::operator delete[](floats, kAlignment); }};
}

Floats AllocateUnalignedFloats(int64_t size) {
  // The simulator meters this form of `new`.
  static constexpr std::align_val_t kAlignment{alignof(std::max_align_t)};
  return {new (kAlignment) float[size](),
          [](float* floats) { ::operator delete[](floats, kAlignment); }};
}

struct FloatPool::FreeList {
  int64_t size = 0;
  std::mutex mutex;  // ThreadSanitizer cannot see into the prebuilt Abseil's.
  std::vector<Floats> free;
};

FloatPool::FloatPool(int64_t size) : free_list_(std::make_shared<FreeList>()) {
  free_list_->size = size;
}

Floats FloatPool::Acquire() const {
  Floats floats;
  {
    const std::scoped_lock lock(free_list_->mutex);
    if (!free_list_->free.empty()) {
      // The last one returned is the likeliest to be in cache.
      floats = std::move(free_list_->free.back());
      free_list_->free.pop_back();
    }
  }
  if (!floats) floats = AllocateFloats(free_list_->size);
  float* data = floats.get();
  return {data, [free_list = free_list_, floats = std::move(floats)](float*) mutable {
            const std::scoped_lock lock(free_list->mutex);
            free_list->free.push_back(std::move(floats));
          }};
}

Payload Share(Floats floats, int64_t offset, int64_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(floats.get() + offset),
                               FloatBytes(size));
  return absl::MakeCordFromExternal(bytes, [floats = std::move(floats)] {});
}

const float* FloatsInPlace(const Payload& payload) {
  const auto flat = payload.TryFlat();
  if (!flat || reinterpret_cast<uintptr_t>(flat->data()) % alignof(float) != 0) return nullptr;
  return reinterpret_cast<const float*>(flat->data());
}

const float* ReadFloats(const Payload& payload, std::vector<float>& scratch) {
  if (const float* floats = FloatsInPlace(payload)) return floats;
  if (scratch.size() * sizeof(float) < payload.size()) {
    scratch.resize(payload.size() / sizeof(float));
  }
  CopyFloats(payload, scratch.data());
  return scratch.data();
}

void CopyFloats(const Payload& payload, float* destination) {
  char* next = reinterpret_cast<char*>(destination);
  for (const std::string_view piece : payload.Chunks()) {
    std::memcpy(next, piece.data(), piece.size());
    next += piece.size();
  }
}

}  // namespace tally
