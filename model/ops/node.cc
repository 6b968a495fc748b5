#include "model/ops/node.h"

#include "absl/strings/str_cat.h"

namespace tally {
namespace {

const proto::Attribute& Find(const proto::Node& node, std::string_view name) {
  const auto found = node.attributes().find(name);
  return found == node.attributes().end() ? proto::Attribute::default_instance() : found->second;
}

}  // namespace

std::string GraphNode::Name() const {
  const std::string& kind = message.kind().empty() ? message.op() : message.kind();
  if (message.module().empty()) return "the " + kind;
  return absl::StrCat("layer ", message.module(), " (", kind, ")");
}

int64_t GraphNode::Int(std::string_view name, int64_t otherwise) const {
  const proto::Attribute& attribute = Find(message, name);
  return attribute.ints().empty() ? otherwise : attribute.ints(0);
}

double GraphNode::Real(std::string_view name) const {
  const proto::Attribute& attribute = Find(message, name);
  return attribute.reals().empty() ? 0 : attribute.reals(0);
}

Shape GraphNode::Ints(std::string_view name) const {
  const auto& ints = Find(message, name).ints();
  return {ints.begin(), ints.end()};
}

std::vector<float> GraphNode::Floats(std::string_view name) const {
  const auto& reals = Find(message, name).reals();
  return {reals.begin(), reals.end()};
}

std::string_view GraphNode::Text(std::string_view name) const { return Find(message, name).text(); }

std::string_view GraphNode::Data(std::string_view name) const { return Find(message, name).data(); }

std::optional<int> GraphNode::Tensor(std::string_view role) const {
  const auto found = tensors.find(role);
  return found == tensors.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tally
