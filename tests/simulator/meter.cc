#include "tests/simulator/meter.h"

#include <algorithm>
#include <cstddef>
#include <new>
#include <utility>

namespace tally::simulator {
namespace {

thread_local std::shared_ptr<Meter> current;

// Lies just before each array.
struct Label {
  std::shared_ptr<Meter> meter;
  int64_t bytes;
};

size_t RoomForLabel(std::align_val_t alignment) {
  return std::max(static_cast<size_t>(alignment), size_t{32});
}

}  // namespace

Metering::Metering(std::shared_ptr<Meter> meter)
    : outer_(std::exchange(current, std::move(meter))) {}
Metering::~Metering() { current = std::move(outer_); }

}  // namespace tally::simulator

void* operator new[](size_t size, std::align_val_t alignment) {
  using namespace tally::simulator;
  auto* block = static_cast<std::byte*>(::operator new(RoomForLabel(alignment) + size, alignment));
  const auto* label = new (block) Label{current, static_cast<int64_t>(size)};
  if (current) current->peak = std::max(current->peak, current->bytes += label->bytes);
  return block + RoomForLabel(alignment);
}

void operator delete[](void* array, std::align_val_t alignment) noexcept {
  using namespace tally::simulator;
  if (array == nullptr) return;
  auto* label = reinterpret_cast<Label*>(static_cast<std::byte*>(array) - RoomForLabel(alignment));
  if (label->meter) label->meter->bytes -= label->bytes;
  label->~Label();
  ::operator delete(label, alignment);
}

void operator delete[](void* array, size_t /*size*/, std::align_val_t alignment) noexcept {
  ::operator delete[](array, alignment);
}
