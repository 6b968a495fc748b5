#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "cuda/stream.h"

// The seam between a product and the library that computes it.
namespace tally::cuda {

// Of a convolution. Those of matrices are in cuda/kernels/matrices.h.
struct Product {
  // Which of x, w and y it writes. The gradients are of the shapes of those.
  enum class Direction : uint8_t { kForward, kToInput, kToFilter };

  ConvShape shape;
  Direction direction;
  Type factors;
  Type result;
  bool tf32 = false;
  // These follow a forward product. The bias has the result's type.
  bool bias = false;
  bool relu = false;

  friend auto operator<=>(const Product&, const Product&) = default;
};

struct ProductArrays {
  void* x;
  void* w;
  void* y;
  void* bias = nullptr;
};

template <typename Arrays>
class PlanOf {
 public:
  virtual ~PlanOf() = default;

  virtual size_t workspace_bytes() const = 0;
  // Queues it on the library's stream. Every array is aligned to 256 bytes.
  virtual void Run(const Arrays& arrays, void* workspace) const = 0;
};
using ProductPlan = PlanOf<ProductArrays>;
using MatrixPlan = PlanOf<MatrixArrays>;

// A library, bound to one stream. Its choice follows from the product and the model of GPU alone,
// never from a timing or from the memory that is free, and repeats its bits.
template <typename Request, typename Answer>
class LibraryOf {
 public:
  virtual ~LibraryOf() = default;

  // Null if it has no such way. The plan must not outlive the library.
  virtual std::unique_ptr<Answer> Plan(const Request& product) const = 0;
};
using ProductLibrary = LibraryOf<Product, ProductPlan>;
using MatrixLibrary = LibraryOf<MatrixProduct, MatrixPlan>;

}  // namespace tally::cuda
