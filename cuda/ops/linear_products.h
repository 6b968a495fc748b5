#pragma once

#include "cuda/kernels/matrices.h"

namespace tally::cuda {

// The products of y = x · wᵀ; or, if the weight is `transposed`, of y = x · w.
struct LinearProducts {
  int rows;
  int inputs;
  int outputs;
  Type type;
  bool transposed = false;
  int matrices = 1;  // Each has a w of its own.

  // Takes x and w.
  MatrixProduct Forward(Type result) const {
    return {matrices, rows, outputs, inputs, X(type), W(type, !transposed), Y(result)};
  }
  // Takes dy and w.
  MatrixProduct ToInput() const {
    return {matrices, rows, inputs, outputs, Y(type), W(type, transposed), X(type)};
  }
  // Takes dy and x; or, if the weight is transposed, x and dy.
  MatrixProduct ToWeight(Type result = Type::kFloat) const {
    if (transposed) return {matrices, inputs, outputs, rows, X(type, true), Y(type), W(result)};
    return {matrices, outputs, inputs, rows, Y(type, true), X(type), W(result)};
  }

 private:
  using Operand = MatrixProduct::Operand;
  Operand X(Type own, bool turned = false) const { return {own, turned, int64_t{rows} * inputs}; }
  Operand Y(Type own, bool turned = false) const { return {own, turned, int64_t{rows} * outputs}; }
  Operand W(Type own, bool turned = false) const {
    return {own, turned, int64_t{inputs} * outputs};
  }
};

}  // namespace tally::cuda
