#pragma once

#include <compare>
#include <cstdint>

#include "cuda/kernels/block.h"
#include "cuda/kernels/pack.h"

namespace tally::cuda {

// result = left · right, for several sets of row-major matrices that have no gaps between rows.
struct MatrixProduct {
  struct Operand {
    Type type;
    bool transposed = false;  // It lies as its transpose. A result does not.
    int64_t stride = 0;       // To the next set's.

    friend auto operator<=>(const Operand&, const Operand&) = default;
  };

  int matrices = 1;
  int rows;
  int columns;
  int depth;
  Operand left;
  Operand right;
  Operand result;
  bool tf32 = false;
  // These follow, in this order. The bias is by column, and has the result's type.
  bool adds = false;  // What the result held.
  bool bias = false;
  bool relu = false;

  friend auto operator<=>(const MatrixProduct&, const MatrixProduct&) = default;
};

struct MatrixArrays {
  void* left;
  void* right;
  void* result;
  void* bias = nullptr;
};

// For a product that cuBLAS does not take. It is slow.
struct MultiplyMatrices : MatrixProduct {
  MatrixArrays arrays;

  TALLY_HOST_DEVICE int size() const { return matrices * rows * columns; }
  int blocks() const { return BlocksFor(size()); }
  TALLY_HOST_DEVICE void Run(Block block) const {
    block.ForIndices(size(), [&](int i) {
      const int matrix = i / columns / rows;
      const int64_t row = i / columns % rows;
      const int64_t column = i % columns;
      const Numbers a{arrays.left, left.type};
      const Numbers b{arrays.right, right.type};
      const Numbers c{arrays.result, result.type};
      float sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += a[matrix * left.stride + (left.transposed ? k * rows + row : row * depth + k)] *
               b[matrix * right.stride +
                 (right.transposed ? column * depth + k : k * columns + column)];
      }
      const int64_t at = matrix * result.stride + row * columns + column;
      if (adds) sum += c[at];
      if (bias) sum += Numbers{arrays.bias, result.type}[column];
      c.Set(at, relu && sum < 0 ? 0 : sum);
    });
  }
};

}  // namespace tally::cuda
