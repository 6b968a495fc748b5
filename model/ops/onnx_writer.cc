#include "model/ops/onnx_writer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/onnx.pb.h"

namespace tally {
namespace {

namespace onnx = proto::onnx;

// ONNX tells a list of one from a number.
constexpr auto kLists =
    std::to_array<std::string_view>({"dilations", "kernel_shape", "pads", "perm", "strides"});

OnnxWriter::Type TypeOf(ScalarType element) {
  using enum OnnxWriter::Type;
  return element == ScalarType::kFloat ? kFloat : (element == ScalarType::kBool ? kBool : kInt64);
}

void Describe(const std::string& name, OnnxWriter::Type type, const Shape& shape,
              onnx::ValueInfo& value) {
  value.set_name(name);
  onnx::ValueInfo::TensorType& tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<onnx::ElementType>(type));
  tensor.mutable_shape()->add_dim()->set_dim_param("batch");
  for (const int64_t extent : shape) tensor.mutable_shape()->add_dim()->set_dim_value(extent);
}

void Convert(const std::string& name, const proto::Attribute& from, onnx::Attribute& to) {
  to.set_name(name);
  if (std::ranges::count(kLists, name) > 0) {
    to.set_type(onnx::Attribute::INTS);
    *to.mutable_ints() = from.ints();
  } else if (!from.ints().empty()) {
    to.set_type(onnx::Attribute::INT);
    to.set_i(from.ints(0));
  } else if (!from.reals().empty()) {
    to.set_type(onnx::Attribute::FLOAT);
    to.set_f(static_cast<float>(from.reals(0)));
  } else {
    to.set_type(onnx::Attribute::TEXT);
    to.set_s(from.text());
  }
}

}  // namespace

std::string OnnxWriter::Input(const std::string& name, Type type, const Shape& shape) {
  Describe(name, type, shape, *graph_.add_input());
  return name;
}

void OnnxWriter::Output(const std::string& name, const std::string& value, Type type,
                        const Shape& shape) {
  Op("Identity", {value});
  graph_.mutable_node()->rbegin()->set_output(0, name);
  Describe(name, type, shape, *graph_.add_output());
}

std::string OnnxWriter::Op(std::string_view type, const std::vector<std::string>& inputs,
                           const Attributes& attributes) {
  onnx::Node& node = *graph_.add_node();
  node.set_op_type(type);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(NewName(type));
  for (const auto& [name, value] : attributes) Convert(name, value.message, *node.add_attribute());
  return node.output(0);
}

std::string OnnxWriter::Cast(const std::string& value, Type type) {
  return Op("Cast", {value}, {{"to", static_cast<int>(type)}});
}

std::string OnnxWriter::Cast(const std::string& value, ScalarType element) {
  return Cast(value, TypeOf(element));
}

std::string OnnxWriter::Reshape(const std::string& value, Shape shape) {
  shape.insert(shape.begin(), 0);  // As it is.
  return Op("Reshape", {value, Ints(shape)});
}

std::string OnnxWriter::Slice(const std::string& value, int64_t axis, int64_t lo, int64_t hi) {
  return Op("Slice", {value, Ints({lo}), Ints({hi}), Ints({axis})});
}

template <typename T>
std::string OnnxWriter::Constant(Type type, const Shape& shape, absl::Span<const T> values,
                                 std::string name) {
  onnx::Tensor& tensor = *graph_.add_initializer();
  tensor.set_name(name.empty() ? NewName("constant") : std::move(name));
  tensor.set_data_type(static_cast<onnx::ElementType>(type));
  tensor.mutable_dims()->Add(shape.begin(), shape.end());
  if constexpr (std::is_same_v<T, std::string>) {
    tensor.mutable_string_data()->Add(values.begin(), values.end());
  } else {
    tensor.set_raw_data(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  }
  return tensor.name();
}

std::string OnnxWriter::Floats(const Shape& shape, absl::Span<const float> values,
                               std::string name) {
  return Constant(Type::kFloat, shape, values, std::move(name));
}

std::string OnnxWriter::Doubles(const Shape& shape, absl::Span<const double> values) {
  return Constant(Type::kDouble, shape, values, "");
}

std::string OnnxWriter::Strings(absl::Span<const std::string> values) {
  return Constant(Type::kString, {std::ssize(values)}, values, "");
}

std::string OnnxWriter::Bytes(ScalarType element, const Shape& shape, std::string_view data) {
  return Constant<char>(TypeOf(element), shape, data, "");
}

std::string OnnxWriter::Ints(const Shape& values) {
  return Constant<int64_t>(Type::kInt64, {std::ssize(values)}, values, "");
}

std::string OnnxWriter::Int(int64_t value) {
  return Constant<int64_t>(Type::kInt64, {}, {value}, "");
}

std::string OnnxWriter::NewName(std::string_view stem) {
  return absl::StrCat("/", stem, "_", names_++);
}

std::string OnnxCall::Affine(std::string x, const Shape& shape) const {
  for (const auto& [role, type] : {std::pair("weight", "Mul"), std::pair("bias", "Add")}) {
    if (node.Tensor(role))
      x = onnx.Op(type, {x, onnx.Op("Reshape", {Tensor(role), onnx.Ints(shape)})});
  }
  return x;
}

std::string OnnxCall::ForEachExample(const std::string& value) const {
  const std::string batch = onnx.Op("Shape", {in[0]}, {{"end", 1}});
  return onnx.Op("Expand",
                 {value, onnx.Op("Concat", {batch, onnx.Ints(node.out[0].shape)}, {{"axis", 0}})});
}

}  // namespace tally
