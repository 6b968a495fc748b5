#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/ops/activation.h"
#include "model/ops/value_type.h"
#include "proto/graph.pb.h"

namespace tally {

struct Op;

// Lets attributes be written as {{"features", 10}, {"kernel", Shape{3, 3}}}.
// NOLINTBEGIN(google-explicit-constructor)
struct Attribute {
  Attribute(std::integral auto value) { message.add_ints(static_cast<int64_t>(value)); }
  Attribute(double value) { message.add_reals(value); }
  Attribute(const Shape& values) { message.mutable_ints()->Add(values.begin(), values.end()); }
  Attribute(const std::vector<double>& values) {
    message.mutable_reals()->Add(values.begin(), values.end());
  }
  Attribute(const char* text) { message.set_text(text); }

  proto::Attribute message;
};
// NOLINTEND(google-explicit-constructor)
using Attributes = std::map<std::string, Attribute>;

// A node of a graph, with its names looked up and its types inferred.
struct GraphNode {
  bool Is(std::string_view name) const { return message.op() == name; }
  // For messages: "layer 3 (conv)".
  std::string Name() const;

  // Attributes. One that is not given is zero or empty, unless the caller says otherwise.
  int64_t Int(std::string_view name, int64_t otherwise = 0) const;
  bool Flag(std::string_view name) const { return Int(name) != 0; }
  double Real(std::string_view name) const;
  float Float(std::string_view name) const { return static_cast<float>(Real(name)); }
  Shape Ints(std::string_view name) const;
  std::vector<float> Floats(std::string_view name) const;
  std::string_view Text(std::string_view name) const;
  std::string_view Data(std::string_view name) const;

  // Whether it has shapes of its own, and how many examples it takes one of the slice's for.
  bool has_shapes() const { return message.examples() != 0; }
  int64_t examples() const { return has_shapes() ? message.examples() : 1; }

  // Its place in the layout, if the node has it.
  std::optional<int> Tensor(std::string_view role) const;

  // What fusion has added; see proto/graph.proto. Where the function needs its input for its
  // derivative, that is the node's second output.
  bool then_adds() const { return message.then_adds(); }
  std::optional<Activation> then_applies() const {
    return Activation::Named(message.then_applies());
  }

  proto::Node message;
  const Op* op = nullptr;
  std::vector<ValueType> in;
  std::vector<ValueType> out;
  // The numbers of those values in the graph.
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::map<std::string, int, std::less<>> tensors;
  // Whether one of its tensors is trained. If so, backward writes the gradients of them all.
  bool trains = false;
  bool shares_tensors = false;  // With another node.
};

}  // namespace tally
