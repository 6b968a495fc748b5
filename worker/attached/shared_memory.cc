#include "worker/attached/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "common/base/errors.h"
#include "common/numbers/vector_add.h"
#include "common/protocol/narrow.h"

namespace tally::attached {
namespace {

// A multiple of every page size in use.
constexpr int64_t kPage = 64 << 10;

int64_t RegionBytes(int64_t floats) { return RoundUp(FloatBytes(floats), kPage); }

bool SameMemory(const Payload& a, const Payload& b) {
  return !a.empty() && a.size() == b.size() && a.chunk_begin()->data() == b.chunk_begin()->data();
}

}  // namespace

absl::StatusOr<std::shared_ptr<SharedFile>> SharedFile::Open(int descriptor) {
  if (descriptor < 0) descriptor = memfd_create("tally", MFD_CLOEXEC);
  if (descriptor < 0) return FileError("create", "shared memory");
  return std::make_shared<SharedFile>(descriptor);
}

SharedFile::~SharedFile() { close(descriptor_); }

absl::StatusOr<SharedFile::Region> SharedFile::Allocate(int64_t floats) {
  const int64_t bytes = RegionBytes(floats);
  const std::scoped_lock lock(mutex_);
  if (ftruncate(descriptor_, size_ + bytes) != 0) return FileError("grow", "shared memory");
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, size_);
  if (start == MAP_FAILED) return FileError("map", "shared memory");
  const Floats mapped(static_cast<float*>(start), [bytes](float* own) { munmap(own, bytes); });
  std::erase_if(regions_, [](const auto& region) { return region.second.first.expired(); });
  regions_[size_] = {mapped, size_ + bytes};
  return Region{mapped, std::exchange(size_, size_ + bytes)};
}

absl::StatusOr<Floats> SharedFile::At(int64_t offset, int64_t floats) {
  const std::scoped_lock lock(mutex_);
  if (auto region = regions_.upper_bound(offset); region != regions_.begin()) {
    const auto& [mapped, end] = (--region)->second;
    const Floats whole = mapped.lock();
    if (whole && offset % FloatBytes(1) == 0 && FloatBytes(floats) <= end - offset)
      return Floats(whole, whole.get() + (offset - region->first) / FloatBytes(1));
  }
  return InputError("the shared file has no room for ", floats, " floats at ", offset);
}

void SharedFile::Discard(const Region& region, int64_t floats) const {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region.offset,
            RegionBytes(floats));
}

absl::StatusOr<std::unique_ptr<SharedVector>> SharedMemory::Take(
    const std::shared_ptr<FreeList>& free_list) {
  std::unique_ptr<SharedVector::Slot> slot;
  if (const std::scoped_lock lock(free_list->mutex); !free_list->free.empty()) {
    slot = std::move(free_list->free.back());
    free_list->free.pop_back();
  }
  if (!slot) {
    ASSIGN_OR_RETURN(SharedFile::Region region, file_->Allocate(layout_.size()));
    slot = std::make_unique<SharedVector::Slot>(std::move(region),
                                                std::vector<Payload>(layout_.num_chunks()));
  }
  auto vector = std::make_unique<SharedVector>();
  vector->slot = {slot.release(), [free_list](SharedVector::Slot* freed) {
                    const std::scoped_lock lock(free_list->mutex);
                    free_list->free.emplace_back(freed);
                  }};
  return vector;
}

void SharedMemory::Release() {
  for (FreeList* list : {weights_.get(), gradients_.get()}) {
    const std::scoped_lock lock(list->mutex);
    for (const auto& slot : std::exchange(list->free, {}))
      file_->Discard(slot->region, layout_.size());
  }
}

absl::StatusOr<std::unique_ptr<Buffer>> SharedMemory::Acquire(int /*lane*/) {
  return NewGradient();
}

absl::StatusOr<std::unique_ptr<Weights>> SharedMemory::Load(std::vector<Payload> chunks) {
  static std::atomic<int64_t> stamps = 0;
  ASSIGN_OR_RETURN(std::unique_ptr<SharedVector> weights, Take(weights_));
  weights->stamp = ++stamps;
  for (const ChunkId id : layout_.AllChunks()) {
    Payload& frozen = weights->slot->frozen[id.value()];
    if (SameMemory(frozen, chunks[id.value()])) continue;
    CopyFloats(chunks[id.value()], weights->floats() + layout_.chunk(id).range.lo);
    if (layout_.chunk(id).frozen) frozen = std::move(chunks[id.value()]);
  }
  return weights;
}

absl::Status SharedMemory::Add(Buffer& left, const Buffer& right) {
  for (const ChunkId id : layout_.AllChunks()) {
    const Layout::Chunk& chunk = layout_.chunk(id);
    if (chunk.frozen) continue;
    float* sum = static_cast<SharedVector&>(left).floats() + chunk.range.lo;
    (rounds_sums_ ? RoundedAdd : VectorAdd)(
        sum, static_cast<const SharedVector&>(right).floats() + chunk.range.lo, chunk.range.size(),
        sum);
  }
  return absl::OkStatus();
}

absl::StatusOr<Payload> SharedMemory::Read(const Buffer& buffer, ChunkId chunk) {
  const auto& vector = static_cast<const SharedVector&>(buffer);
  const Range range = layout_.chunk(chunk).range;
  return Share(Floats(vector.slot, vector.floats()), range.lo, range.size());
}

}  // namespace tally::attached
