// How an op is defined. docs/development.md walks through one.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/errors.h"
#include "model/ops/node.h"
#include "model/ops/onnx_writer.h"
#include "model/ops/reference_call.h"

namespace tally {

// What an op makes of its inputs' types and its attributes.
struct Signature {
  struct Tensor {
    std::string role;
    Shape shape;
    bool is_optional = false;
  };

  std::vector<ValueType> outputs;  // Those after the first are mostly for its own backward pass.
  std::vector<Tensor> tensors;
};

// What an op's kernels need, on every back end. All else is free to be written over.
struct GradientRule {
  // The inputs and outputs that backward reads, besides the outputs' gradients.
  std::vector<int> inputs;
  std::vector<int> outputs;
  // Whether the first output may lie where the first input does.
  bool in_place = false;
  // The input whose gradient may lie where the first output's does.
  std::optional<int> gradient_in_place;
};

// A node that tries an op in the conformance suite, which supplies all around it.
struct OpExample {
  std::string name;
  std::vector<ValueType> inputs;
  Attributes attributes;
  std::vector<std::string> tensors;
};

struct Op {
  // What fusion may append to it.
  enum class Fuses : uint8_t { kNothing, kRelu, kAdditionThenRelu, kAdditionOrFunction };

  std::string_view name;
  std::vector<std::string_view> attributes;
  // Errors say what the op needs, as in "needs an image, but gets [4]".
  absl::StatusOr<Signature> (*infer)(const GraphNode&);
  GradientRule (*gradient)(const GraphNode&) = [](const GraphNode& /*node*/) {
    return GradientRule();
  };
  // Its first output, or a loss's sum, in double precision.
  reference::Numbers (*reference)(reference::Call&);
  // The same in evaluation, as nodes of ONNX. A loss gives the outputs that it would score.
  std::string (*onnx)(const OnnxCall&);
  std::vector<OpExample> examples;

  Fuses fuses = Fuses::kNothing;
  // A loss has no outputs. Its kernel scores the batch and writes the gradients, all going forward.
  bool is_loss = false;
  bool is_trained = false;  // Though it has no tensors, so that backward must reach it.
  bool can_share_tensors = true;
  bool (*stops_gradient)(const GraphNode&) = [](const GraphNode& /*node*/) { return false; };
  // The multiply-adds of its products, for one example, going forward.
  int64_t (*multiply_adds)(const GraphNode&) = [](const GraphNode& /*node*/) { return int64_t{0}; };
  // The tensors for which a training slice of so many examples has nothing.
  std::vector<int> (*absent)(const GraphNode&, int64_t examples) = nullptr;
};

// For `infer`. These check the number of inputs, and that each has its type of element.
absl::Status CheckInputs(const GraphNode& node, const std::vector<ScalarType>& elements);
inline absl::Status CheckFloats(const GraphNode& node, size_t count) {
  return CheckInputs(node, std::vector(count, ScalarType::kFloat));
}
absl::Status CheckImage(const ValueType& in);
// That it is row-major, with so many dimensions; or, by default, with any number.
absl::Status CheckRows(const ValueType& in, std::optional<size_t> rank = std::nullopt);
absl::Status CheckSplits(int64_t count, std::string_view noun, int64_t parts, std::string_view key);

}  // namespace tally
