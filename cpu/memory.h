#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/call_once.h"
#include "absl/functional/function_ref.h"
#include "cpu/primitive.h"
#include "model/backend.h"

namespace tally::cpu {

// The copies of tensors that kernels want in formats of their own. All lanes plan into one list.
class Packings {
 public:
  // Returns the packing's number. Equal requests share one.
  int Request(int tensor, const Desc& format);

  int count() const { return static_cast<int>(packings_.size()); }
  int64_t offset(int packing) const { return packings_[packing].offset; }
  int64_t size() const { return size_; }

 private:
  struct Packing {
    int tensor;
    Desc format;
    int64_t offset;
  };
  std::vector<Packing> packings_;
  int64_t size_ = 0;
};

class HostWeights final : public Weights {
 public:
  HostWeights(std::shared_ptr<const float[]> flat, const Packings& packings, Floats packed)
      : flat_(std::move(flat)),
        packings_(packings),
        packed_(std::move(packed)),
        packed_once_(packings.count()) {}

  const float* flat() const { return flat_.get(); }

  // The first lane to ask for a packing of this version fills it with `pack`.
  const float* Packed(int packing, absl::FunctionRef<void(float*)> pack) const;

 private:
  std::shared_ptr<const float[]> flat_;
  const Packings& packings_;
  Floats packed_;
  mutable std::vector<absl::once_flag> packed_once_;
};

struct HostBuffer final : Buffer {
  explicit HostBuffer(Floats floats) : floats(std::move(floats)) {}
  Floats floats;
};

class HostMemory final : public Memory {
 public:
  HostMemory(Layout layout, Packings packings);

  absl::StatusOr<std::unique_ptr<Buffer>> Acquire(int lane) override;
  absl::StatusOr<std::unique_ptr<Weights>> Load(std::vector<Payload> chunks) override;
  absl::Status Add(Buffer& left, const Buffer& right) override;
  absl::StatusOr<Payload> Read(const Buffer& buffer, ChunkId chunk) override;

 private:
  std::shared_ptr<const float[]> Join(std::vector<Payload> chunks) const;

  Layout layout_;
  Packings packings_;
  FloatPool gradients_;
  FloatPool weights_;
  FloatPool packed_;
};

}  // namespace tally::cpu
