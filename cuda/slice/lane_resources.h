#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cuda/products/product.h"
#include "cuda/stream.h"

namespace tally::cuda {

// Memory that is there once LaneResources::Allocate has run.
class Reserved {
 public:
  Reserved() = default;  // Always null.
  explicit Reserved(const Owned<std::byte*>& memory) : memory_(&memory) {}

  explicit operator bool() const { return memory_ != nullptr; }
  template <typename T = void>
  T* get() const {
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_->get());
  }

 private:
  const Owned<std::byte*>* memory_ = nullptr;
};

// What the ops of one lane share: a stream, the libraries on it, and memory. They ask for all of
// that as they are planned, so the need is known before anything is taken.
class LaneResources {
 public:
  // In bytes.
  struct MemoryNeed {
    int64_t fixed = 0;
    int64_t by_slice = 0;  // What grows with the slice's size.
  };

  explicit LaneResources(const Gpu& gpu) : stream_(gpu) {}
  ~LaneResources() { stream_.Synchronize(); }

  const Gpu& gpu() const { return stream_.gpu(); }
  Stream& stream() { return stream_; }

  // Null if the library cannot do it. Layers of one shape share a plan.
  const ProductPlan* Plan(const Product& product);
  const MatrixPlan* Plan(const MatrixProduct& product);

  Reserved ReserveFixed(int64_t bytes) { return Reserve(bytes, need_.fixed); }
  Reserved ReserveBySlice(int64_t bytes) { return Reserve(bytes, need_.by_slice); }
  // Equal lists share their memory.
  Reserved ReserveConstant(std::string_view bytes);
  Reserved ReserveConstant(const std::vector<float>& values) {
    return ReserveConstant(std::string_view{reinterpret_cast<const char*>(values.data()),
                                            values.size() * sizeof(float)});
  }
  // Memory that is free to reuse between one op's passes. All that ask for a slot get the same.
  Reserved ReserveTemporary(int slot, int64_t bytes);
  // Memory that is free to reuse between launches.
  void ReserveScratch(int64_t bytes);
  template <typename T = void>
  T* scratch() const {
    return reinterpret_cast<T*>(scratch_.get());
  }

  MemoryNeed need() const { return {need_.fixed, need_.by_slice + scratch_bytes_}; }
  void Allocate();

 private:
  Reserved Reserve(int64_t bytes, int64_t& account);

  Stream stream_;
  MemoryNeed need_;
  using Allocation = std::pair<int64_t, Owned<std::byte*>>;  // With its size.
  std::deque<Allocation> reserved_;
  std::map<int, Allocation*> temporaries_;
  std::map<std::string, Reserved> constants_;
  int64_t scratch_bytes_ = 0;
  Owned<std::byte*> scratch_;
  std::unique_ptr<ProductLibrary> cudnn_;
  std::unique_ptr<MatrixLibrary> cublas_;
  std::map<Product, std::unique_ptr<ProductPlan>> convolutions_;
  std::map<MatrixProduct, std::unique_ptr<MatrixPlan>> matrix_products_;
};

}  // namespace tally::cuda
