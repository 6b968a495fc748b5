#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/base/files.h"
#include "common/numbers/floats.h"
#include "common/numbers/layout.h"
#include "model/backend.h"

namespace tally::attached {

// A file that lies in memory and has no name, so that the size of /dev/shm does not matter. Lanes
// inherit it, and map the regions that their orders name. Thread-safe.
class SharedFile {
 public:
  struct Region {
    Floats floats;
    int64_t offset;  // In bytes, at the start of a page.
  };

  // Takes over a descriptor, or makes a new file if that is negative.
  static absl::StatusOr<std::shared_ptr<SharedFile>> Open(int descriptor);
  explicit SharedFile(int descriptor) : descriptor_(descriptor) {}
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  int descriptor() const { return descriptor_; }
  // Zeroed. A page takes memory only once it is touched.
  absl::StatusOr<Region> Allocate(int64_t floats);
  // So many floats from a position that a lane has named. They must lie within a region.
  absl::StatusOr<Floats> At(int64_t offset, int64_t floats);
  // Gives a region's pages back.
  void Discard(const Region& region, int64_t floats) const;

 private:
  const int descriptor_;
  std::mutex mutex_;
  int64_t size_ = 0;
  std::map<int64_t, std::pair<std::weak_ptr<float[]>, int64_t>> regions_;  // With their ends.
};

// Weights or a gradient, in the file.
struct SharedVector final : Weights, Buffer {
  struct Slot {
    SharedFile::Region region;
    std::vector<Payload> frozen;  // By chunk: what has been copied here, and need not be again.
  };

  float* floats() const { return slot->region.floats.get(); }
  int64_t offset() const { return slot->region.offset; }

  std::shared_ptr<Slot> slot;
  int64_t stamp = 0;  // Differs whenever other weights have come to lie at the offset.
};

// Its handles are SharedVectors. Copies of it share the vectors that are free.
class SharedMemory final : public Memory {
 public:
  SharedMemory(std::shared_ptr<SharedFile> file, Layout layout, bool rounds_sums = false)
      : file_(std::move(file)), layout_(std::move(layout)), rounds_sums_(rounds_sums) {}

  absl::StatusOr<std::unique_ptr<SharedVector>> NewGradient() { return Take(gradients_); }

  // Gives back the pages of all vectors that are free. It must not be used again.
  void Release();

  absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int lane) override;
  absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) override;
  absl::Status Add(Buffer& left, const Buffer& right) override;
  absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) override;

 private:
  struct FreeList {
    std::mutex mutex;
    std::vector<std::unique_ptr<SharedVector::Slot>> free;
  };

  absl::StatusOr<std::unique_ptr<SharedVector>> Take(const std::shared_ptr<FreeList>& free_list);

  const std::shared_ptr<SharedFile> file_;
  const Layout layout_;
  const bool rounds_sums_;
  // Apart, so that what no lane writes of a gradient stays zero.
  const std::shared_ptr<FreeList> weights_ = std::make_shared<FreeList>();
  const std::shared_ptr<FreeList> gradients_ = std::make_shared<FreeList>();
};

}  // namespace tally::attached
