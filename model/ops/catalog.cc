#include "model/ops/catalog.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "common/base/text.h"

namespace tally {
namespace {

bool CanFuse(const GraphNode& node) {
  const std::optional<Activation> function = node.then_applies();
  if (!function && !node.message.then_applies().empty()) return false;
  const bool at_most_relu = !function || function->kind == Activation::Kind::kRelu;
  switch (node.op->fuses) {
    case Op::Fuses::kRelu:
      return at_most_relu && !node.then_adds();
    case Op::Fuses::kAdditionThenRelu:
      return at_most_relu;
    case Op::Fuses::kAdditionOrFunction:
      return !function || !node.then_adds();
    case Op::Fuses::kNothing:
      break;
  }
  return !function && !node.then_adds();
}

absl::StatusOr<Signature> SignatureOf(GraphNode node) {
  for (const auto& [name, value] : node.message.attributes()) {
    if (std::ranges::count(node.op->attributes, name) == 0)
      return InputError("has no attribute ", Quoted(name));
  }
  if (!CanFuse(node) || (node.then_adds() && node.in.empty()))
    return InputError("cannot be fused in that way");
  std::optional<ValueType> addend;
  if (node.then_adds()) {
    addend = node.in.back();
    node.in.pop_back();
  }
  ASSIGN_OR_RETURN(Signature signature, node.op->infer(node));
  for (const ValueType& out : signature.outputs) {
    if (out.shape.empty() || std::ranges::min(out.shape) < 1)
      return InputError("would make a value of shape ", ShapeText(out.shape));
  }
  if (addend && addend->size() != signature.outputs[0].size())
    return InputError("has an addend of another shape");
  if (const auto function = node.then_applies(); function && function->needs_input())
    signature.outputs.push_back(signature.outputs[0]);
  return signature;
}

}  // namespace

absl::Span<const Op> AllOps() {
  static const absl::NoDestructor<std::vector<Op>> all([] {
    std::vector<Op> ops;
    for (const auto family : {AttentionOps, ElementwiseOps, InputOps, LossOps, MapOps, MoveOps,
                              NormOps, PoolOps, ProductOps, ReductionOps}) {
      for (Op& op : family()) ops.push_back(std::move(op));
    }
    return ops;
  }());
  return *all;
}

absl::StatusOr<std::vector<Signature::Tensor>> InferTypes(GraphNode& node) {
  node.op = std::ranges::find(AllOps(), node.message.op(), &Op::name);
  if (node.op == AllOps().end())
    return InputError("this release of tally has no op ", Quoted(node.message.op()));
  absl::StatusOr<Signature> signature = SignatureOf(node);
  if (!signature.ok()) {
    return InputError(node.message.kind().empty() ? node.message.op() : node.message.kind(), " ",
                      signature.status().message());
  }
  node.out = std::move(signature->outputs);
  return std::move(signature->tensors);
}

GradientRule GradientRuleOf(const GraphNode& node) {
  GradientRule rule = node.op->gradient(node);
  if (node.then_adds()) rule.gradient_in_place = static_cast<int>(node.in.size()) - 1;
  if (const auto function = node.then_applies())
    rule.outputs.push_back(function->needs_input() ? 1 : 0);
  return rule;
}

}  // namespace tally
