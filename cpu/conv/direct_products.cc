#include "cpu/conv/direct_products.h"

#include <utility>

#include "common/numbers/vector_add.h"
#include "cpu/conv/methods.h"
#include "cpu/conv/unpacked_linear.h"
#include "cpu/vectors/functions.h"
#include "model/ops/op.h"

namespace tally::cpu {
namespace {

// A transposed weight is that of the layer which goes the other way.
OpSpec AsStored(OpSpec spec, bool transposed) {
  if (transposed) std::swap(spec.in, spec.out);
  return spec;
}

}  // namespace

DirectProducts::DirectProducts(const Convolution& op, const OpSpec& spec, bool transposed,
                               FilterGradient::Mode mode, PlanContext context)
    : spec_(AsStored(spec, transposed)),
      transposed_(transposed),
      mode_(mode),
      filters_{op.weight,
               spec_.out.channels / op.groups,
               spec_.in.channels / op.groups,
               static_cast<int>(op.window.kernel[0] * op.window.kernel[1]),
               LiveTaps(op.window, spec_),
               op.groups} {
  const Factors factors = FactorsOf(context.options);
  if (transposed || factors == Factors::kPairs || !SuitsUnpackedLinear(filters_, spec_))
    forward_.emplace(op.window, spec_, filters_, factors, /*backward=*/transposed, context);
  if (spec.dx != nullptr)
    backward_.emplace(op.window, spec_, filters_, factors, /*backward=*/!transposed, context);
  if (!spec.trains || (spec.dy == nullptr && !spec.node->op->is_loss)) return;
  to_filters_.emplace(op.window, spec_, filters_, factors);
  context.packings.WritesGradientOf(filters_);
  if (mode == FilterGradient::Mode::kFold) context.packings.FoldsGradientOf(op.weight);
}

void DirectProducts::Forward(const Pass& pass, const float* x, const Product& ending, float* y,
                             Direction::Finish finish) const {
  if (forward_) return forward_->Run(pass, x, ending, y, finish);
  RunUnpackedLinear(spec_, x, pass.Weight(filters_.tensor), ending.bias, y);
  for (const float* addend : ending.addends) VectorAdd(y, addend, spec_.OutputSize(), y);
  if (ending.rectifies) ApplyFunction({Activation::Kind::kRelu}, y, spec_.OutputSize(), y);
  finish({0, spec_.examples}, {0, spec_.out.channels});
}

void DirectProducts::Backward(const Pass& pass, const float* x, const float* dy, float* dx,
                              bool adds) const {
  if (backward_) backward_->Run(pass, dy, {.addends = {&dx, spec_.adds_to_dx ? 1U : 0U}}, dx);
  if (!to_filters_) return;
  using Operands = FilterGradient::Operands;
  to_filters_->Run(pass, transposed_ ? Operands{dy, x} : Operands{x, dy},
                   adds ? FilterGradient::Mode::kAdd : mode_);
}

}  // namespace tally::cpu
