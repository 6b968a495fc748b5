#include "model/builder.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "job/embedding_rules.h"
#include "job/optimizer_rules.h"
#include "job/preset_rules.h"
#include "model/graph_builder.h"
#include "model/layers.h"
#include "model/patterns.h"
#include "model/recommenders.h"
#include "model/saved_model.h"
#include "model/transformers.h"

namespace tally {
namespace {

GraphBuilder::Value AddModel(const proto::Job& job, GraphBuilder& graph) {
  if (HasIds(job)) return AddRecommender(job, graph);
  graph.Begin("", "input");
  graph.BlameOn("model.input", /*names_layer=*/false);
  const Shape shape(job.model().input().begin(), job.model().input().end());
  const GraphBuilder::Value input = graph.Add("input", {}, {{"shape", shape}});
  return job.model().preset().name() == proto::Model::Preset::VIT ? AddVit(job, input, graph)
                                                                  : AddLayers(job, input, graph);
}

absl::Status AddModelAndLoss(const proto::Job& job, GraphBuilder& graph) {
  const std::vector weights(job.class_weights().begin(), job.class_weights().end());
  const Attributes loss = {
      {"function", absl::AsciiStrToLower(proto::Job::Loss_Name(job.loss())).c_str()},
      {"smoothing", job.label_smoothing()},
      {"class_weights", weights}};
  if (!job.model().file().empty()) return AddSavedModel(job, loss, graph);
  if (IsLanguageModel(job.model())) {
    AddLanguageModel(job, graph);
    return graph.status();
  }
  const GraphBuilder::Value out = AddModel(job, graph);
  RETURN_IF_ERROR(graph.status());
  if (!weights.empty() && std::ssize(weights) != out.type.size()) {
    return FieldError("class_weights", "has ", Count(std::ssize(weights), "value"),
                      ", but the model has ", Count(out.type.size(), "output"),
                      "; give one for each");
  }
  graph.Begin("", "loss");
  graph.Add("loss", {out}, loss);
  return graph.status();
}

// Says of each parameter what the job does: whether it is trained, and how.
class Parameters {
 public:
  Parameters(const proto::Job& job, GraphBuilder& graph) : job_(job), graph_(graph.message()) {
    for (int i = 0; i < graph_.layout().tensors_size(); ++i) {
      proto::Tensor* tensor = graph_.mutable_layout()->mutable_tensors(i);
      by_name_[tensor->name()] = tensor;
      if (tensor->role() != proto::Tensor::PARAMETER) continue;
      parameters_.push_back(tensor);
      names_.push_back(graph.names()[i]);
    }
    for (const proto::EmbeddingTable& table : graph_.layout().embeddings())
      names_.push_back({table.name(), "embeddings.weight"});
  }

  absl::Status Freeze() {
    absl::StatusOr<std::vector<bool>> frozen = Pick(job_.model().freeze(), names_);
    if (!frozen.ok()) return Blame("model.freeze", frozen.status());
    for (size_t i = parameters_.size(); i < names_.size(); ++i) {
      if (!(*frozen)[i]) continue;
      return FieldError("model.freeze", "picks the embedding table '", names_[i].name,
                        "', which would then have no rows; add the pattern \"!embeddings\"");
    }
    for (size_t i = 0; i < parameters_.size(); ++i)
      (*frozen)[i] = (*frozen)[i] || parameters_[i]->frozen();  // As a saved model has it.
    if (!frozen->empty() && std::ranges::count(*frozen, false) == 0) {
      return FieldError("model.freeze", "leaves nothing to train; add a pattern such as \"!",
                        names_.back().name, "\"");
    }
    for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i]->set_frozen((*frozen)[i]);

    // A layer that trains nothing keeps its statistics too.
    const auto is_trained = [&](const auto& own) {
      const proto::Tensor& tensor = *by_name_[own.second];
      return tensor.role() == proto::Tensor::PARAMETER && !tensor.frozen();
    };
    for (const proto::Node& node : graph_.nodes()) {
      if (std::any_of(node.tensors().begin(), node.tensors().end(), is_trained)) continue;
      for (const auto& [role, name] : node.tensors()) by_name_[name]->set_frozen(true);
    }
    return absl::OkStatus();
  }

  absl::Status AssignGroups() {
    for (int group = job_.optimizer().groups_size(); group-- > 0;) {
      const auto picked = Pick(job_.optimizer().groups(group).match(), names_);
      if (!picked.ok())
        return Blame(absl::StrCat("optimizer.groups[", group, "]"), picked.status());
      for (size_t i = 0; i < names_.size(); ++i) {
        if (!(*picked)[i]) continue;
        const int table = static_cast<int>(i) - static_cast<int>(parameters_.size());
        table < 0 ? parameters_[i]->set_group(group + 1)
                  : graph_.mutable_layout()->mutable_embeddings(table)->set_group(group + 1);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckEmbeddings() const {
    const proto::Optimizer& optimizer = job_.optimizer();
    for (const proto::EmbeddingTable& table : graph_.layout().embeddings()) {
      if (table.group() > 0) {
        const proto::Optimizer::Group& group = optimizer.groups(table.group() - 1);
        const proto::Optimizer& own = group.has_optimizer() ? group.optimizer() : optimizer;
        const absl::Status fits = CheckUpdatesRows(
            own, group.has_optimizer() ? own.weight_decay() : group.weight_decay());
        if (!fits.ok())
          return Blame(absl::StrCat("optimizer.groups[", table.group() - 1, "]"), fits);
      } else if (const auto fits = CheckUpdatesRows(optimizer, optimizer.weight_decay());
                 !fits.ok()) {
        return FieldError("optimizer", fits.message(),
                          "; choose one, or give the tables their own: 'groups: [{match: "
                          "embeddings, optimizer: {kind: adagrad, lr: 0.05}}]'");
      }
    }
    return absl::OkStatus();
  }

  absl::Status MarkWholeTensors() {
    for (proto::Tensor* tensor : parameters_) {
      const int group = tensor->group() - 1;
      const bool has_own = group >= 0 && job_.optimizer().groups(group).has_optimizer();
      const absl::Status marked = MarkIfWhole(
          has_own ? job_.optimizer().groups(group).optimizer() : job_.optimizer(), *tensor);
      if (!marked.ok())
        return Blame(has_own ? absl::StrCat("optimizer.groups[", group, "]") : "optimizer", marked);
    }
    return absl::OkStatus();
  }

 private:
  const proto::Job& job_;
  proto::Graph& graph_;
  std::map<std::string, proto::Tensor*> by_name_;
  std::vector<proto::Tensor*> parameters_;
  std::vector<TensorNames> names_;  // Of the same, and then of the embedding tables.
};

}  // namespace

absl::StatusOr<Graph> BuildGraph(const proto::Job& job) {
  GraphBuilder builder(job.batch().slice());
  RETURN_IF_ERROR(AddModelAndLoss(job, builder));
  Parameters parameters(job, builder);
  RETURN_IF_ERROR(parameters.Freeze());
  RETURN_IF_ERROR(parameters.AssignGroups());
  RETURN_IF_ERROR(parameters.CheckEmbeddings());
  RETURN_IF_ERROR(parameters.MarkWholeTensors());
  absl::StatusOr<Graph> graph = Graph::Parse(std::move(builder.message()));
  if (graph.ok() && !HasIds(job) && (graph->input_rows() > 0 || graph->layout.has_embeddings()))
    return FieldError("model.file", "looks rows up in embedding tables; train it from its script");
  if (graph.ok()) return graph;
  return Blame(job.model().has_preset() ? "model.preset" : "model.layers", graph.status());
}

}  // namespace tally
