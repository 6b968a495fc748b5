#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "model/ops/node.h"

namespace tally {

namespace proto::onnx {
class Graph;
}  // namespace proto::onnx

// Appends to a graph of ONNX. Each method returns the name of the value that it makes. Values have
// PyTorch's shapes, with the batch first.
class OnnxWriter {
 public:
  static constexpr int kOpset = 20;
  // As ONNX numbers them.
  enum class Type : uint8_t { kFloat = 1, kInt64 = 7, kString = 8, kBool = 9, kDouble = 11 };

  explicit OnnxWriter(proto::onnx::Graph& graph) : graph_(graph) {}

  // These two take one example's shape.
  std::string Input(const std::string& name, Type type, const Shape& shape);
  void Output(const std::string& name, const std::string& value, Type type, const Shape& shape);

  std::string Op(std::string_view type, const std::vector<std::string>& inputs,
                 const Attributes& attributes = {});
  std::string Cast(const std::string& value, Type type);
  std::string Cast(const std::string& value, ScalarType element);
  // To one example's `shape`.
  std::string Reshape(const std::string& value, Shape shape);
  // Of one dimension.
  std::string Slice(const std::string& value, int64_t axis, int64_t lo, int64_t hi);

  // Constants. Without a name, one gets a number.
  std::string Floats(const Shape& shape, absl::Span<const float> values, std::string name = "");
  std::string Doubles(const Shape& shape, absl::Span<const double> values);
  std::string Strings(absl::Span<const std::string> values);
  std::string Bytes(ScalarType element, const Shape& shape, std::string_view data);
  std::string Ints(const Shape& values);
  std::string Float(float value) { return Floats({}, {value}); }
  std::string Int(int64_t value);

 private:
  template <typename T>
  std::string Constant(Type type, const Shape& shape, absl::Span<const T> values, std::string name);
  std::string NewName(std::string_view stem);

  proto::onnx::Graph& graph_;
  int64_t names_ = 0;
};

// What an op's export works with.
struct OnnxCall {
  std::string Tensor(std::string_view role) const { return tensor(node.Tensor(role).value()); }
  // x * weight + bias, with both in `shape`, or without whichever the node lacks.
  std::string Affine(std::string x, const Shape& shape) const;
  // For an op without inputs: the same `value` as its output for each example.
  std::string ForEachExample(const std::string& value) const;

  OnnxWriter& onnx;
  const GraphNode& node;
  std::vector<std::string> in;  // For an op without inputs, what stands for the batch.
  std::function<std::string(int)> tensor;
};

}  // namespace tally
