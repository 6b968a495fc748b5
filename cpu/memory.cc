#include "cpu/memory.h"

#include <algorithm>

#include "common/vector_add.h"

namespace tally::cpu {
namespace {

const Floats& FloatsOf(const Buffer& buffer) {
  return static_cast<const HostBuffer&>(buffer).floats;
}

}  // namespace

int Packings::Request(int tensor, const Desc& format) {
  const auto known = std::ranges::find_if(packings_, [&](const Packing& packing) {
    return packing.tensor == tensor && packing.format == format;
  });
  if (known != packings_.end()) return static_cast<int>(known - packings_.begin());
  packings_.push_back({tensor, format, size_});
  size_ += RoundUp(static_cast<int64_t>(format.get_size() / sizeof(float)), Layout::kAlignment);
  return count() - 1;
}

const float* HostWeights::Packed(int packing, absl::FunctionRef<void(float*)> pack) const {
  float* packed = packed_.get() + packings_.offset(packing);
  absl::call_once(packed_once_[packing], pack, packed);
  return packed;
}

HostMemory::HostMemory(Layout layout, Packings packings)
    : layout_(std::move(layout)),
      packings_(std::move(packings)),
      gradients_(layout_.size()),
      weights_(layout_.size()),
      packed_(packings_.size()) {}

absl::StatusOr<std::unique_ptr<Buffer>> HostMemory::Acquire(int /*lane*/) {
  return std::make_unique<HostBuffer>(gradients_.Acquire());
}

absl::StatusOr<std::unique_ptr<Weights>> HostMemory::Load(std::vector<Payload> chunks) {
  return std::make_unique<HostWeights>(Join(std::move(chunks)), packings_, packed_.Acquire());
}

std::shared_ptr<const float[]> HostMemory::Join(std::vector<Payload> chunks) const {
  const auto offset = [&](size_t chunk) {
    return layout_.chunk(ChunkId(static_cast<int64_t>(chunk))).range.lo;
  };

  // A lone shard in this process has already made the chunks side by side.
  const float* start = FloatsInPlace(chunks[0]);
  bool joined =
      start != nullptr && reinterpret_cast<uintptr_t>(start) % FloatBytes(Layout::kAlignment) == 0;
  for (size_t i = 1; joined && i < chunks.size(); ++i) {
    joined = FloatsInPlace(chunks[i]) == start + offset(i);
  }
  if (joined) return {start, [chunks = std::move(chunks)](const float*) {}};

  Floats flat = weights_.Acquire();
  for (size_t i = 0; i < chunks.size(); ++i) CopyFloats(chunks[i], flat.get() + offset(i));
  return flat;
}

absl::Status HostMemory::Add(Buffer& left, const Buffer& right) {
  VectorAdd(FloatsOf(left).get(), FloatsOf(right).get(), layout_.size(), FloatsOf(left).get());
  return absl::OkStatus();
}

absl::StatusOr<Payload> HostMemory::Read(const Buffer& buffer, ChunkId chunk) {
  const Range range = layout_.chunk(chunk).range;
  return Share(FloatsOf(buffer), range.lo, range.size());
}

}  // namespace tally::cpu
