#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cpu/products/filters.h"
#include "model/backend.h"

namespace tally::cpu {

// The formats of their own in which kernels want weights and write gradients. All lanes plan into
// one list.
class Packings {
 public:
  // Returns the number of a copy of the tensor that has `size` floats. Equal requests share one.
  int Request(int tensor, std::string_view format, int64_t size);
  void WritesGradientOf(const Filters& filters) { unordered_.emplace(filters.tensor, filters); }
  // Its kernel adds it to `Pass::onto` as it writes it.
  void FoldsGradientOf(int tensor) { folded_.insert(tensor); }

  int count() const { return static_cast<int>(packings_.size()); }
  int64_t offset(int packing) const { return packings_[packing].offset; }
  int64_t size() const { return size_; }
  const std::map<int, Filters>& unordered() const { return unordered_; }
  // Where a gradient that is not in order holds anything; or only those parts that no kernel folds.
  std::vector<Range> WrittenRanges(const Layout& layout, bool with_folded) const;

 private:
  struct Packing {
    int tensor;
    std::string format;
    int64_t offset;
  };

  std::vector<Packing> packings_;
  int64_t size_ = 0;
  std::map<int, Filters> unordered_;  // By tensor.
  std::set<int> folded_;
};

class HostWeights final : public Weights {
 public:
  HostWeights(std::shared_ptr<const float[]> flat, const Packings& packings, Floats packed)
      : flat_(std::move(flat)),
        packings_(packings),
        packed_(std::move(packed)),
        progress_(packings.count()) {}

  const float* flat() const { return flat_.get(); }

  // The lanes that ask for a packing of this version before it is whole share its `pieces` out, and
  // fill them with `pack(piece, start of the packing)`.
  const float* Packed(int packing, int64_t pieces,
                      absl::FunctionRef<void(int64_t, float*)> pack) const;

 private:
  struct Progress {
    std::atomic<int64_t> begun = 0;
    std::atomic<int64_t> done = 0;
  };

  std::shared_ptr<const float[]> flat_;
  const Packings& packings_;
  Floats packed_;
  mutable std::vector<Progress> progress_;
};

struct HostBuffer final : Buffer {
  explicit HostBuffer(Floats floats) : floats(std::move(floats)) {}
  Floats floats;
  // The tensors from this offset on are in order; see Filters.
  mutable int64_t in_order_from = Layout::kMaxSize;
  mutable std::mutex ordering;
};

class HostMemory final : public BandedMemory {
 public:
  HostMemory(Layout layout, Packings packings, const CompileOptions& options,
             std::vector<Range> bands);

  absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int lane) override;
  absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) override;
  absl::Status Add(Buffer& left, const Buffer& right) override;
  absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) override;

  absl::Span<const Range> bands() const override { return bands_; }
  std::unique_ptr<Weights> View(Floats flat) override;
  void AddBand(Buffer& left, const Buffer& right, int band) override;

 private:
  std::shared_ptr<const float[]> Join(std::vector<Payload> chunks) const;

  void PutInOrder(const HostBuffer& gradient, int64_t from) const;
  void AddRange(Buffer& left, const Buffer& right, Range range) const;

  Layout layout_;
  Packings packings_;
  bool rounds_sums_;
  std::vector<Range> bands_;

  std::vector<Range> written_;  // Of a gradient that is not in order.
  FloatPool gradients_;
  FloatPool weights_;
  FloatPool packed_;
};

}  // namespace tally::cpu
