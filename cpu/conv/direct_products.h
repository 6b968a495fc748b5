#pragma once

#include <cstdint>
#include <optional>

#include "cpu/conv/direction.h"
#include "cpu/conv/filter_gradient.h"
#include "cpu/kernels.h"

namespace tally::cpu {

// The three products of a linear layer, or of a convolution by the direct method.
class DirectProducts {
 public:
  // Of `spec`, it takes the shapes, and which gradients there are. A `transposed` weight is a
  // matrix of [inputs][outputs].
  DirectProducts(const Convolution& op, const OpSpec& spec, bool transposed,
                 FilterGradient::Mode mode, PlanContext context);
  DirectProducts(const DirectProducts&) = delete;
  DirectProducts& operator=(const DirectProducts&) = delete;
  ~DirectProducts() = default;

  // These are as Direction::Run has them.
  void Forward(
      const Pass& pass, const float* x, const Product& ending, float* y,
      Direction::Finish finish = [](Range /*rows*/, Range /*columns*/) {}) const;
  // Makes both gradients, as far as they are wanted. With `adds`, it adds to the weight's.
  void Backward(const Pass& pass, const float* x, const float* dy, float* dx,
                bool adds = false) const;

 private:
  OpSpec spec_;
  bool transposed_;
  FilterGradient::Mode mode_;
  Filters filters_;
  std::optional<Direction> forward_;  // Unless the weights are read as they lie.
  std::optional<Direction> backward_;
  std::optional<FilterGradient> to_filters_;
};

}  // namespace tally::cpu
