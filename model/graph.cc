#include "model/graph.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "model/ops/catalog.h"

namespace tally {
namespace {

// Of the last input that the node has so far.
absl::StatusOr<ValueType> TypeOfInput(const GraphNode& node, const ValueType& value) {
  if (!node.has_shapes()) return value;
  ValueType type{{value.size() / node.examples()}, value.element};
  if (const int last = static_cast<int>(node.inputs.size()) - 1;
      last < node.message.shapes_size()) {
    const proto::Node::Shape& own = node.message.shapes(last);
    type = {{own.sizes().begin(), own.sizes().end()}, value.element, own.image()};
  }
  if (type.shape.empty() || std::ranges::min(type.shape) < 1 ||
      (type.is_image && type.rank() != 3) ||
      Elements({node.examples(), type.size()}) != value.size()) {
    return InputError("it cannot take ", ShapeText(value.shape), " for ",
                      Count(node.examples(), "example"), " of ", ShapeText(type.shape));
  }
  return type;
}

bool Fits(const GraphNode& node, const proto::Tensor& tensor, const Shape& wanted) {
  if (!node.has_shapes()) return std::ranges::equal(tensor.shape(), wanted);
  return tensor.type().empty() && Elements(tensor.shape()) == Elements(wanted) &&
         std::ranges::all_of(wanted, [](int64_t extent) { return extent > 0; });
}

class Parser {
 public:
  explicit Parser(Graph& graph) : graph_(graph), users_(graph.layout.num_tensors()) {
    for (int i = 0; i < graph.layout.num_tensors(); ++i)
      tensors_[graph.layout.tensor(i).name()] = i;
  }

  absl::Status Add(proto::Node message) {
    GraphNode& node = graph_.nodes.emplace_back(std::move(message));
    if (node.examples() < 1) return InputError("it cannot have ", node.examples(), " examples");
    for (const std::string& name : node.message.inputs()) {
      const auto found = values_.find(name);
      if (found == values_.end()) return InputError("no node before it makes ", Quoted(name));
      node.inputs.push_back(found->second);
      ASSIGN_OR_RETURN(node.in.emplace_back(), TypeOfInput(node, graph_.values[found->second]));
    }
    ASSIGN_OR_RETURN(const std::vector<Signature::Tensor> wanted, InferTypes(node));
    RETURN_IF_ERROR(FindTensors(node, wanted));
    if (node.message.outputs_size() > std::ssize(node.out))
      return InputError("it has only ", Count(std::ssize(node.out), "output"));
    for (int i = 0; i < std::ssize(node.out); ++i) {
      node.outputs.push_back(static_cast<int>(graph_.values.size()));
      const int64_t size = Elements({node.examples(), node.out[i].size()});
      if (size > kMaxValueSize) return InputError("it passes the limit of 2^31 values");
      graph_.values.push_back(node.has_shapes() ? ValueType{{size}, node.out[i].element}
                                                : node.out[i]);
      if (i < node.message.outputs_size() &&
          !values_.emplace(node.message.outputs(i), node.outputs[i]).second) {
        return InputError("there is a value named ", Quoted(node.message.outputs(i)), " already");
      }
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    const auto is_loss = [](const GraphNode& node) { return node.op->is_loss; };
    if (std::ranges::count_if(graph_.nodes, is_loss) != 1 || !is_loss(graph_.loss()))
      return InputError("a graph has one loss, which comes last");
    for (const std::string_view op : {"input", "tokens"}) {
      const GraphNode* first = graph_.Find(op);
      const auto differs = [&](const GraphNode& node) {
        return node.Is(op) && (node.has_shapes() || node.out != first->out);
      };
      if (std::ranges::any_of(graph_.nodes, differs) || graph_.loss().examples() != 1)
        return InputError("a graph's batch has one shape");
    }
    for (GraphNode& node : graph_.nodes) {
      for (const auto& [role, tensor] : node.tensors) node.shares_tensors |= users_[tensor] > 1;
      if (node.shares_tensors && !node.op->can_share_tensors)
        return InputError(node.Name(), " cannot share its tensors");
    }
    return absl::OkStatus();
  }

 private:
  absl::Status FindTensors(GraphNode& node, const std::vector<Signature::Tensor>& wanted) {
    for (const auto& [role, shape, is_optional] : wanted) {
      const auto name = node.message.tensors().find(role);
      if (name == node.message.tensors().end() && is_optional) continue;
      if (name == node.message.tensors().end() || !tensors_.contains(name->second))
        return InputError("it has no ", role);
      const int index = tensors_[name->second];
      const proto::Tensor& tensor = graph_.layout.tensor(index);
      if (!Fits(node, tensor, shape)) {
        return InputError("it needs a ", role, " of shape ", ShapeText(shape), ", but ",
                          Quoted(tensor.name()), " has ", ShapeText(tensor.shape()));
      }
      if (std::ranges::count(node.tensors, index, [](const auto& own) { return own.second; }) > 0)
        return InputError("it names ", Quoted(tensor.name()), " twice");
      node.tensors[role] = index;
      node.trains |= tensor.role() == proto::Tensor::PARAMETER && !tensor.frozen();
      ++users_[index];
    }
    if (node.tensors.size() == node.message.tensors().size()) return absl::OkStatus();
    return InputError("it names a tensor that it has no use for");
  }

  Graph& graph_;
  std::map<std::string, int> values_;
  std::map<std::string, int> tensors_;
  std::vector<int> users_;  // By tensor.
};

template <typename Nodes>
absl::Status AddNodes(const Nodes& nodes, Graph& graph) {
  Parser parser(graph);
  for (const proto::Node& node : nodes) {
    const absl::Status added = parser.Add(node);
    if (!added.ok()) return Prefixed(graph.nodes.back().Name(), added);
  }
  return parser.Finish();
}

int64_t SizeOfOutput(const GraphNode* node) { return node == nullptr ? 0 : node->out[0].size(); }

}  // namespace

absl::StatusOr<Graph> Graph::Parse(proto::Graph message) {
  ASSIGN_OR_RETURN(Layout layout, Layout::Pack(std::move(*message.mutable_layout())));
  if (message.initializers_size() != layout.num_tensors())
    return InputError("a graph has an initializer for each tensor");
  Graph graph{.layout = std::move(layout),
              .initializers = {message.initializers().begin(), message.initializers().end()}};
  if (!message.evaluation_nodes().empty()) {
    const auto evaluation = std::make_shared<Graph>(graph);
    RETURN_IF_ERROR(AddNodes(message.evaluation_nodes(), *evaluation));
    graph.evaluation = evaluation;
  }
  RETURN_IF_ERROR(AddNodes(message.nodes(), graph));
  const Graph& other = graph.ForEvaluation();
  if (other.loss().in != graph.loss().in || other.input_floats() != graph.input_floats() ||
      other.input_tokens() != graph.input_tokens() || other.input_rows() != graph.input_rows()) {
    return InputError("a graph has other inputs or outputs in evaluation than in training");
  }
  return graph;
}

std::vector<proto::Node> Graph::NodeMessages() const {
  std::vector<proto::Node> messages(nodes.size());
  std::ranges::transform(nodes, messages.begin(), &GraphNode::message);
  return messages;
}

Graph Graph::WithNodes(const std::vector<proto::Node>& messages) const {
  Graph graph{.layout = layout, .initializers = initializers};
  CHECK_OK(AddNodes(messages, graph));
  return graph;
}

const GraphNode* Graph::Find(std::string_view op) const {
  const auto found =
      std::ranges::find_if(nodes, [&](const GraphNode& node) { return node.Is(op); });
  return found == nodes.end() ? nullptr : &*found;
}

int64_t Graph::input_floats() const { return SizeOfOutput(Find("input")); }
int64_t Graph::input_tokens() const { return SizeOfOutput(Find("tokens")); }

int64_t Graph::input_rows() const {
  int64_t floats = 0;
  for (const GraphNode& node : nodes) {
    if (node.Is("rows")) floats = std::max(floats, node.Int("offset") + node.out[0].size());
  }
  return floats;
}

}  // namespace tally
