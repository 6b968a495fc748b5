#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "model/ops/node.h"
#include "proto/graph.pb.h"

namespace tally {

// A graph of proto/graph.proto that has been checked, with every type known.
struct Graph {
  static absl::StatusOr<Graph> Parse(proto::Graph message);

  std::vector<proto::Node> NodeMessages() const;
  // For a pass: the same tensors, with nodes that are known to be right.
  Graph WithNodes(const std::vector<proto::Node>& messages) const;

  const Graph& ForEvaluation() const { return evaluation ? *evaluation : *this; }

  // The first node of that op, or null.
  const GraphNode* Find(std::string_view op) const;
  // How many of Batch's `inputs`, `tokens` and `rows` an example has.
  int64_t input_floats() const;
  int64_t input_tokens() const;
  int64_t input_rows() const;

  const GraphNode& loss() const { return nodes.back(); }
  // Whether it has a label for each position, and not one target for each example.
  bool scores_positions() const { return loss().in[0].rank() == 2; }
  int64_t positions() const { return loss().in[0].dims().pixels(); }
  // How many numbers the loss compares with each target: the width of the last layer.
  int64_t outputs() const { return loss().Int("features", loss().in[0].shape.back()); }
  // How many of those Engine::Evaluate gives for an example.
  int64_t kept_outputs() const { return scores_positions() ? 0 : outputs(); }

  std::vector<GraphNode> nodes;
  std::vector<ValueType> values;
  Layout layout;
  std::vector<proto::Initializer> initializers;  // By tensor.
  std::shared_ptr<const Graph> evaluation;       // If the model computes something else there.
};

}  // namespace tally
