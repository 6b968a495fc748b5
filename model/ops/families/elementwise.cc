// Ops in which each number follows from those at its own place.

#include <cmath>
#include <numbers>

#include "common/base/text.h"
#include "model/ops/catalog.h"
#include "model/ops/settings.h"

namespace tally {
namespace {

using reference::Call;
using reference::Number;
using reference::Tape;
using Kind = Activation::Kind;

Number Apply(Activation function, Tape& tape, Number x) {
  const auto half_of_one_plus = [&](Number y) { return tape.Sum({tape.Make(1), y}, 0.5); };
  switch (function.kind) {
    case Kind::kRelu:
      return tape.Sum({x}, tape[x] > 0 ? 1 : function.slope);
    case Kind::kTanh:
      return tape.Tanh(x);
    case Kind::kSigmoid:
      return tape.Sigmoid(x);
    case Kind::kGelu:
      return tape.Times(x, half_of_one_plus(tape.Erf(tape.Sum({x}, std::sqrt(0.5)))));
    case Kind::kGeluTanh: {
      const Number cubic = tape.Sum({x, tape.Sum({tape.Power(x, 3)}, 0.044715)});
      return tape.Times(
          x, half_of_one_plus(tape.Tanh(tape.Sum({cubic}, std::sqrt(2 / std::numbers::pi)))));
    }
    case Kind::kSilu:
      break;
  }
  return tape.Times(x, tape.Sigmoid(x));
}

std::string Export(Activation function, OnnxWriter& onnx, const std::string& x) {
  switch (function.kind) {
    case Kind::kRelu:
      if (function.slope == 0) return onnx.Op("Relu", {x});
      return onnx.Op("LeakyRelu", {x}, {{"alpha", function.slope}});
    case Kind::kTanh:
      return onnx.Op("Tanh", {x});
    case Kind::kSigmoid:
      return onnx.Op("Sigmoid", {x});
    case Kind::kGelu:
      return onnx.Op("Gelu", {x});
    case Kind::kGeluTanh:
      return onnx.Op("Gelu", {x}, {{"approximate", "tanh"}});
    case Kind::kSilu:
      break;
  }
  return onnx.Op("Mul", {x, onnx.Op("Sigmoid", {x})});
}

Op Activate() {
  return {
      .name = "activation",
      .attributes = {"function", "slope"},
      .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
        RETURN_IF_ERROR(CheckFloats(node, 1));
        if (!Activation::Named(node.Text("function")) || node.Real("slope") < 0)
          return InputError("has no such function as ", Quoted(node.Text("function")));
        return Signature{{node.in[0]}};
      },
      .gradient =
          [](const GraphNode& node) {
            GradientRule rule{.in_place = true, .gradient_in_place = 0};
            (ActivationOf(node).needs_input() ? rule.inputs : rule.outputs) = {0};
            return rule;
          },
      .reference =
          [](Call& call) {
            const Activation function = ActivationOf(call.node);
            return call.Each([&](int64_t i) { return Apply(function, call.tape, call.in[0][i]); });
          },
      .onnx =
          [](const OnnxCall& call) {
            return Export(ActivationOf(call.node), call.onnx, call.in[0]);
          },
      .examples = {{"GeluTanh", {{{3, 7}}}, {{"function", "gelu_tanh"}}},
                   {"Silu", {{{3, 8}}}, {{"function", "silu"}}}}};
}

absl::StatusOr<Signature> OfTwoAlike(const GraphNode& node) {
  RETURN_IF_ERROR(CheckFloats(node, 2));
  if (node.in[0] == node.in[1]) return Signature{{node.in[0]}};
  return InputError("needs two inputs of one shape, but gets ", ShapeText(node.in[0].shape),
                    " and ", ShapeText(node.in[1].shape));
}

Op Add() {
  return {.name = "add",
          .infer = OfTwoAlike,
          .gradient =
              [](const GraphNode& /*node*/) {
                return GradientRule{.in_place = true, .gradient_in_place = 0};
              },
          .reference =
              [](Call& call) {
                return call.Each(
                    [&](int64_t i) { return call.tape.Sum({call.in[0][i], call.in[1][i]}); });
              },
          .onnx = [](const OnnxCall& call) { return call.onnx.Op("Add", call.in); }};
}

Op Multiply() {
  return {.name = "multiply",
          .infer = OfTwoAlike,
          .gradient =
              [](const GraphNode& /*node*/) {
                return GradientRule{.inputs = {0, 1}, .in_place = true, .gradient_in_place = 0};
              },
          .reference =
              [](Call& call) {
                return call.Each(
                    [&](int64_t i) { return call.tape.Times(call.in[0][i], call.in[1][i]); });
              },
          .onnx = [](const OnnxCall& call) { return call.onnx.Op("Mul", call.in); },
          .examples = {{"Odd", {{{3, 7}}, {{3, 7}}}}, {"Even", {{{16}}, {{16}}}}}};
}

// Its second output tells which numbers it has kept.
Op Drop() {
  return {.name = "dropout",
          .attributes = {"rate", "seed", "layer"},
          .infer = [](const GraphNode& node) -> absl::StatusOr<Signature> {
            RETURN_IF_ERROR(CheckFloats(node, 1));
            return Signature{{node.in[0], node.in[0].Of(ScalarType::kBool)}};
          },
          .gradient =
              [](const GraphNode& /*node*/) {
                return GradientRule{.outputs = {1}, .in_place = true, .gradient_in_place = 0};
              },
          .reference =
              [](Call& call) {
                if (!call.training) return call.in[0];
                const Dropout dropout = DropoutOf(call.node);
                const Random draws =
                    dropout.Draws(call.training->step.value(), call.training->index);
                return call.Each([&](int64_t i) {
                  const bool keeps = dropout.Keeps(draws, call.InMemory(i));
                  return call.tape.Sum({call.in[0][i]}, keeps ? 1 / (1.0 - dropout.rate) : 0);
                });
              },
          .onnx = [](const OnnxCall& call) { return call.in[0]; }};
}

}  // namespace

std::vector<Op> ElementwiseOps() { return {Activate(), Add(), Multiply(), Drop()}; }

}  // namespace tally
