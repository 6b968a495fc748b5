#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/ids.h"
#include "common/numbers/layout.h"
#include "common/numbers/random.h"
#include "model/axis.h"
#include "proto/job.pb.h"

namespace tally {

// One example's share of a value. In memory it is [height][width][channel].
struct Dims {
  int64_t channels = 0;
  int64_t height = 1;
  int64_t width = 1;
  bool flat = true;  // [features], as opposed to an image of one pixel.

  int64_t pixels() const { return height * width; }
  int64_t size() const { return channels * pixels(); }
  // As PyTorch would print it.
  Shape shape() const { return flat ? Shape{channels} : Shape{channels, height, width}; }
};

// Each is {height, width}.
struct Window {
  std::array<int64_t, 2> kernel;
  std::array<int64_t, 2> stride;
  std::array<int64_t, 2> padding;
  std::array<int64_t, 2> dilation = {1, 1};
};

// The ops. Each means what its namesake in torch.nn does. An int names a tensor of the layout.
namespace op {

struct Input {};
struct Linear {
  int weight;
  std::optional<int> bias;
};
struct Conv {
  Window window;
  int weight;
  std::optional<int> bias;
  int64_t groups = 1;
};
// Over a single value there is no variance to learn from, and the last three tensors are absent.
// One that does not train is frozen: it acts as in evaluation.
struct BatchNorm {
  float eps;
  int weight;
  int bias;
  int running_mean;
  int running_var;
  int batches;
};

// Instance norm and layer norm too. It has both tensors or neither.
struct GroupNorm {
  int64_t groups;
  float eps;
  std::optional<int> weight;
  std::optional<int> bias;
};

struct Activation {
  enum class Kind : uint8_t { kRelu, kTanh, kSigmoid, kGelu };
  Kind kind;
  float slope = 0;  // Of a ReLU, below zero.
};

struct MaxPool {
  Axis rows;
  Axis columns;
};

struct AvgPool {
  Axis rows;
  Axis columns;
};

// Of two inputs.
struct Add {};

// Flattens an image, or undoes that. The flat side is in PyTorch's order, [channel][height][width],
// so that weights carry over.
struct Reshape {};

struct Dropout {
  float rate;
  uint64_t seed;
  int layer;

  // The value at position i of the slice's memory is dropped if `Uniform(i) < rate`.
  Random Draws(Step step, int64_t slice) const {
    return {seed, Random::Purpose::kDropout, {step.value(), slice, layer}};
  }
};

}  // namespace op

using Op =
    std::variant<op::Input, op::Linear, op::Conv, op::BatchNorm, op::GroupNorm, op::Activation,
                 op::MaxPool, op::AvgPool, op::Add, op::Reshape, op::Dropout>;

// A tensor starts uniform in center ± spread, or normal with that mean and deviation.
struct Initializer {
  float center = 0;
  float spread = 0;
  bool normal = false;
};

// A model as a DAG, with every shape known.
struct Graph {
  // An op and the value that it makes.
  struct Value {
    Op op;
    std::vector<int> inputs;  // Earlier values.
    Dims dims;
    Range tensors;  // Those of the layout that the op has.
    // Of the layer that it comes from, which may give several values in a row: "3", and "conv".
    std::string module;
    std::string kind;
    // Whether one of its tensors is trained. If so, backward writes the gradients of them all.
    bool trains = false;
    bool then_relu = false;  // See model/fusion.h.
  };

  std::vector<Value> values;  // The first is the input, and the last goes to the loss.
  proto::Job::Loss loss;
  Layout layout;
  std::vector<Initializer> initializers;  // By tensor.
  double label_smoothing = 0;
  std::vector<float> class_weights;  // Empty if all are 1.

  int64_t outputs() const { return values.back().dims.size(); }
  // For messages: "layer 3 (conv)".
  std::string NameOf(int value) const {
    if (value == 0) return "the input";
    return "layer " + values[value].module + " (" + values[value].kind + ")";
  }
};

}  // namespace tally
