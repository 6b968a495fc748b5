#include "model/ops/mapping.h"

#include <algorithm>

namespace tally {

Mapping Mapping::Of(const GraphNode& node, int64_t examples) {
  const Shape shape = node.Ints("shape");
  const Shape strides = node.Ints("strides");
  const auto is_float = [](const ValueType& in) { return in.element == ScalarType::kFloat; };
  Mapping mapping{.function = FunctionNamed(node.Text("function")).value(),
                  .is_of_floats = std::ranges::any_of(node.in, is_float),
                  .size = examples * Elements(shape)};
  for (size_t i = 0; i < node.in.size(); ++i) {
    Strided& operand = mapping.operands[i] = {.offset = node.Ints("offsets")[i]};
    operand.Append(examples, node.in[i].size());
    for (size_t axis = 0; axis < shape.size(); ++axis)
      operand.Append(shape[axis], strides[i * shape.size() + axis]);
    mapping.array_sizes[i] = examples * node.in[i].size();
  }
  return mapping;
}

Mapping::Summation Mapping::SummationOf(int operand) const {
  const Strided& own = operands[operand];
  Summation summation{.places = {.offset = own.offset}};
  int64_t inner = size;
  for (int axis = 0; axis < own.rank; ++axis) {
    inner /= own.sizes[axis];
    if (own.strides[axis] == 0) {
      summation.sums.push_back({summation.places.count(), own.sizes[axis], inner});
    } else {
      summation.places.Append(own.sizes[axis], own.strides[axis]);
    }
  }
  summation.fills_array = summation.places.count() == array_sizes[operand];
  return summation;
}

}  // namespace tally
