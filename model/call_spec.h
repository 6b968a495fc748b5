#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "model/passes/plan.h"
#include "model/totals.h"

namespace tally {

// What a kernel is planned for: one call of a program, at one size of slice, on one lane's buffers.
// The parameters are how a back end points to any array, to floats, and to floats that it only
// reads. Arrays may lie in the same place where the op's GradientRule allows it.
template <typename Array, typename Floats = Array, typename ConstFloats = Floats>
struct CallSpec {
  // `locate` takes the number of one of the program's arrays.
  static CallSpec Of(const Program::Call& call, SliceKind kind, bool can_add_to_tensors,
                     absl::FunctionRef<Floats(int)> locate) {
    const GraphNode& node = *call.node;
    const auto at = [&](std::optional<int> array) { return array ? locate(*array) : Floats(); };
    const auto nth = [&](const auto& arrays, size_t i) {
      return i < arrays.size() ? at(arrays[i]) : Floats();
    };
    CallSpec spec{.node = &node,
                  .examples = kind.examples * node.examples(),
                  .training = kind.training,
                  .in = node.in.empty() ? Dims() : node.in[0].dims(),
                  .out = node.out.empty() ? Dims() : node.out[0].dims(),
                  .x = nth(call.x, 0),
                  .y = nth(call.y, 0),
                  .dy = nth(call.dy, 0),
                  .dx = nth(call.dx, 0),
                  .x2 = nth(call.x, 1),
                  .dx2 = nth(call.dx, 1),
                  .trains = kind.training && node.trains,
                  .then_relu = node.message.then_applies() == "relu",
                  .adds_to_dx = call.adds_to_dx,
                  .adds_to_tensors = can_add_to_tensors && !call.begun_tensors.empty()};
    for (const int array : call.x) spec.inputs.push_back(at(array));
    for (const int array : call.y) spec.outputs.push_back(at(array));
    for (const std::optional<int> array : call.dx) spec.input_gradients.push_back(at(array));
    return spec;
  }

  const GraphNode* node;
  int64_t examples;  // As the node counts them.
  bool training;
  Dims in;  // Of the first input and output, if there are any.
  Dims out;

  // As in Program::Call. A gradient that nothing needs is null.
  std::vector<Array> inputs;
  std::vector<Array> outputs;
  std::vector<Floats> input_gradients;
  // The first of each, and the second input's; or null.
  ConstFloats x;
  Floats y;
  Floats dy;  // Null if Backward is never called.
  Floats dx;
  ConstFloats x2;
  Floats dx2;

  bool trains;     // The slice is for training, and the node trains.
  bool then_relu;  // y and dy are those of a ReLU that fusion has added.
  // These two are set only for a kernel that can.
  bool adds_to_dx;
  bool adds_to_tensors;
};

}  // namespace tally
