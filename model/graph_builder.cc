#include "model/graph_builder.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "model/ops/catalog.h"

namespace tally {

proto::Initializer Constant(float value) {
  proto::Initializer initializer;
  initializer.set_center(value);
  return initializer;
}

proto::Initializer Uniform(float spread) {
  proto::Initializer initializer;
  initializer.set_spread(spread);
  return initializer;
}

proto::Initializer Normal(float deviation) {
  proto::Initializer initializer = Uniform(deviation);
  initializer.set_normal(true);
  return initializer;
}

void GraphBuilder::Begin(std::string module, std::string kind) {
  module_ = std::move(module);
  kind_ = std::move(kind);
}

void GraphBuilder::BlameOn(std::string field, bool names_layer) {
  field_ = std::move(field);
  names_layer_ = names_layer;
}

void GraphBuilder::Fail(const absl::Status& error) {
  status_.Update(
      Blame(field_, names_layer_ && !module_.empty() ? Prefixed(module_, error) : error));
}

GraphBuilder::Value GraphBuilder::Add(const std::string& op, const std::vector<Value>& inputs,
                                      const Attributes& attributes,
                                      const std::vector<Tensor>& tensors) {
  GraphNode node;
  node.message.set_op(op);
  node.message.set_module(module_);
  node.message.set_kind(kind_);
  for (const Value& input : inputs) {
    node.message.add_inputs(input.name);
    node.in.push_back(input.type);
  }
  for (const auto& [name, value] : attributes)
    (*node.message.mutable_attributes())[name] = value.message;
  for (const Tensor& tensor : tensors) {
    (*node.message.mutable_tensors())[tensor.role] =
        tensor.name.empty() ? absl::StrCat(module_, ".", tensor.role) : tensor.name;
  }
  absl::StatusOr<Value> output = status_.ok() ? Append(std::move(node), tensors) : status_;
  if (output.ok()) return *std::move(output);
  Fail(output.status());
  return {"", {{1}}};
}

absl::StatusOr<GraphBuilder::Value> GraphBuilder::Append(GraphNode node,
                                                         const std::vector<Tensor>& tensors) {
  ASSIGN_OR_RETURN(const std::vector<Signature::Tensor> wanted, InferTypes(node));
  for (const ValueType& out : node.out) {
    if (Elements({examples_, out.size()}) <= kMaxValueSize) continue;
    return InputError("a slice of ", examples_, " with shape ", ShapeText(out.shape),
                      " passes the limit of 2^31 values; lower 'batch.slice' or the shape");
  }
  for (const Tensor& given : tensors) {
    const std::string& name = node.message.tensors().at(given.role);
    if (!made_.insert(name).second) continue;
    const auto found = std::ranges::find(wanted, given.role, &Signature::Tensor::role);
    CHECK(found != wanted.end()) << node.Name() << " has no " << given.role;
    proto::Tensor& tensor = *message_.mutable_layout()->add_tensors();
    tensor.set_name(name);
    tensor.mutable_shape()->Add(found->shape.begin(), found->shape.end());
    tensor.set_role(given.kind);
    tensor.set_momentum(given.momentum);
    *message_.add_initializers() = given.initializer;
    names_.push_back({name, absl::StrCat(kind_, ".", given.role)});
  }
  Value output;
  if (!node.out.empty()) {
    output = {absl::StrCat(node.message.op(), "_", message_.nodes_size()), node.out[0]};
    node.message.add_outputs(output.name);
  }
  *message_.add_nodes() = std::move(node.message);
  return output;
}

}  // namespace tally
