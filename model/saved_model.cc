#include "model/saved_model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "common/base/errors.h"
#include "job/model_file.h"
#include "job/preset_rules.h"
#include "model/graph.h"
#include "model/ops/op.h"

namespace tally {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::Node>;

// All else about a tensor is the job's to say.
bool IsPlain(const proto::Tensor& tensor) {
  return tensor.part() == 0 && tensor.group() == 0 && !tensor.whole() && tensor.order().empty() &&
         tensor.role() != proto::Tensor::DISCRETE && tensor.momentum() >= 0 &&
         tensor.momentum() <= 1;
}

bool IsFromCapture(const proto::Node& node) {
  return node.examples() > 0 && !node.then_adds() && node.then_applies().empty();
}

// The first node brings the batch in, and the last gives the model's output.
absl::Status Complete(const proto::Job& job, const Attributes& loss, Nodes& nodes) {
  if (!std::all_of(nodes.begin() + 1, nodes.end(), IsFromCapture) ||
      nodes.rbegin()->outputs().empty()) {
    return InputError("it is not a model's");
  }
  for (proto::Node& node : nodes) {
    if (node.attributes().contains("layer"))
      (*node.mutable_attributes())["seed"] = Attribute(job.seed()).message;
  }
  const std::string output = nodes.rbegin()->outputs(0);
  proto::Node& last = *nodes.Add();
  last.set_op("loss");
  last.add_inputs(output);
  last.set_examples(1);
  for (const auto& [name, value] : loss) (*last.mutable_attributes())[name] = value.message;
  if (IsLanguageModel(job.model())) {
    const proto::Model::Preset& sizes = job.model().preset();
    *last.add_shapes()->mutable_sizes() =
        Attribute(Shape{sizes.context(), sizes.vocabulary()}).message.ints();
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> CheckedGraph(const proto::Job& job, const Attributes& loss,
                                   proto::Graph& message) {
  RETURN_IF_ERROR(Complete(job, loss, *message.mutable_nodes()));
  if (!message.evaluation_nodes().empty())
    RETURN_IF_ERROR(Complete(job, loss, *message.mutable_evaluation_nodes()));
  if (!std::ranges::all_of(message.layout().tensors(), IsPlain))
    return InputError("it has a tensor that no saved model has");
  ASSIGN_OR_RETURN(Graph graph, Graph::Parse(message));
  if (graph.input_floats() > 0 && graph.input_tokens() > 0) return InputError("it has two inputs");
  return graph;
}

}  // namespace

absl::Status AddSavedModel(const proto::Job& job, const Attributes& loss, GraphBuilder& graph) {
  ASSIGN_OR_RETURN(graph.message(), DecodeGraph(job.model().graph()));
  const absl::StatusOr<Graph> checked = CheckedGraph(job, loss, graph.message());
  if (!checked.ok())
    return FieldError("model.file", "its graph does not fit the job: ", checked.status().message());
  for (const Graph* each : {&*checked, &checked->ForEvaluation()}) {
    for (const ValueType& value : each->values) {
      if (Elements({job.batch().slice(), value.size()}) > kMaxValueSize)
        return FieldError("batch.slice", "gives a value of over 2^31 numbers; lower it");
    }
  }

  for (const proto::Tensor& tensor : checked->layout.proto().tensors())
    graph.names().push_back({tensor.name(), tensor.name()});
  for (const GraphNode& node : checked->nodes) {
    for (const auto& [role, tensor] : node.tensors)
      graph.names()[tensor].by_kind = absl::StrCat(node.message.op(), ".", role);
  }
  return absl::OkStatus();
}

}  // namespace tally
