#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "model/ops/node.h"
#include "model/patterns.h"
#include "proto/graph.pb.h"

namespace tally {

proto::Initializer Constant(float value);
proto::Initializer Uniform(float spread);
proto::Initializer Normal(float deviation);

// Writes a graph node by node, and makes the tensors that each asks for. It keeps the first error,
// and adds nothing after it.
class GraphBuilder {
 public:
  struct Value {
    std::string name;
    ValueType type;
  };
  struct Tensor {
    std::string role;  // To its op.
    proto::Initializer initializer;
    std::string name;  // Default: the layer's and the role. If it exists, it is shared.
    proto::Tensor::Role kind = proto::Tensor::PARAMETER;
    double momentum = 0;
  };

  // Values that are too large for a slice of so many examples are refused.
  explicit GraphBuilder(int64_t examples) : examples_(examples) {}

  // The nodes that follow belong to this layer.
  void Begin(std::string module, std::string kind);
  // Errors from now on are blamed on this field of the job; perhaps with the layer's name.
  void BlameOn(std::string field, bool names_layer);

  // Returns its first output.
  Value Add(const std::string& op, const std::vector<Value>& inputs,
            const Attributes& attributes = {}, const std::vector<Tensor>& tensors = {});
  void Fail(const absl::Status& error);

  const absl::Status& status() const { return status_; }
  proto::Graph& message() { return message_; }
  // Of each tensor, for patterns.
  std::vector<TensorNames>& names() { return names_; }

 private:
  absl::StatusOr<Value> Append(GraphNode node, const std::vector<Tensor>& tensors);

  int64_t examples_;
  std::string module_;
  std::string kind_;
  std::string field_;
  bool names_layer_ = false;
  absl::Status status_;
  proto::Graph message_;
  std::vector<TensorNames> names_;
  std::set<std::string> made_;
};

}  // namespace tally
