// The attributes of some ops, in the form that their references and kernels all want.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "model/ops/attention_shape.h"
#include "model/ops/axis.h"
#include "model/ops/dropout.h"
#include "model/ops/node.h"
#include "model/ops/reduction.h"
#include "model/ops/scorer.h"

namespace tally {

// Each is {height, width}.
struct Window {
  static Window Of(const GraphNode& node);
  // The image that comes out. It checks the window, too.
  absl::StatusOr<Dims> Slide(const ValueType& image, int64_t channels) const;

  std::array<int64_t, 2> kernel = {1, 1};
  std::array<int64_t, 2> stride = {1, 1};
  std::array<int64_t, 2> padding = {0, 0};
  std::array<int64_t, 2> dilation = {1, 1};
};

// Of a `conv`; or of a `linear`, which is one with a window of one pixel.
struct Convolution {
  static Convolution Of(const GraphNode& node);

  Window window;
  int weight;
  std::optional<int> bias;
  int64_t groups = 1;
};

struct PoolAxes {
  static PoolAxes Of(const GraphNode& node);

  Axis rows;
  Axis columns;
};

Activation ActivationOf(const GraphNode& node);
Dropout DropoutOf(const GraphNode& node);
AttentionShape AttentionShapeOf(const GraphNode& node);
// That its attribute `element` names; by default, floats. Empty for another name.
std::optional<ScalarType> ElementOf(const GraphNode& node);
Reduction ReductionOf(const GraphNode& node, int64_t examples, void* x);
Gathering GatheringOf(const GraphNode& node, int64_t examples, const void* indices);
// Of a `convolve`: the `conv` that it is for each of its images, with the filters as tensor 0.
GraphNode AsConv(const GraphNode& node);
// Empty for a name that no loss has.
std::optional<Scorer::Loss> LossOf(const GraphNode& node);

// Of a `rotary`: [position][cosine or sine][half of a head].
std::vector<float> RotationsOf(const GraphNode& node);

}  // namespace tally
