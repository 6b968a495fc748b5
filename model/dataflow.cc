#include "model/dataflow.h"

#include <algorithm>
#include <variant>

namespace tally {
namespace {

template <typename... Ops>
bool IsOneOf(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

bool HasParameters(const Op& op) { return IsOneOf<op::Linear, op::Conv, op::BatchNorm>(op); }
bool IsElementwise(const Op& op) { return IsOneOf<op::Activation, op::Dropout>(op); }
bool BackwardReadsOutput(const Op& op) { return IsOneOf<op::Activation>(op); }

class Planner {
 public:
  explicit Planner(const Graph& graph)
      : values_(graph.values), readers_(values_.size()), learns_(values_.size()) {
    for (size_t i = 0; i < values_.size(); ++i) {
      learns_[i] = HasParameters(values_[i].op);
      for (const int input : values_[i].inputs) {
        ++readers_[input];
        if (learns_[input]) learns_[i] = true;
      }
    }
  }

  Dataflow Plan() && {
    for (const Graph::Value& value : values_) {
      const bool in_place =
          OwnsItsInput(value) && !BackwardReadsOutput(values_[value.inputs[0]].op);
      flow_.placements.push_back(
          {in_place ? flow_.placements[value.inputs[0]].value : Take(value)});
    }
    if (learns_.back()) flow_.placements.back().gradient = Take(values_.back());
    for (size_t i = values_.size(); i-- > 0;) PlaceInputGradients(values_[i], flow_.placements[i]);
    return std::move(flow_);
  }

 private:
  bool OwnsItsInput(const Graph::Value& value) const {
    return IsElementwise(value.op) && readers_[value.inputs[0]] == 1;
  }

  void PlaceInputGradients(const Graph::Value& value, Dataflow::Placement placement) {
    if (!placement.gradient) return;
    for (const int input : value.inputs) {
      std::optional<int>& gradient = flow_.placements[input].gradient;
      if (!learns_[input] || gradient) continue;
      if (OwnsItsInput(value)) {
        gradient = placement.gradient;
        return;
      }
      gradient = Take(values_[input]);
    }
    free_.push_back(*placement.gradient);
  }

  int Take(const Graph::Value& value) {
    if (free_.empty()) {
      free_.push_back(static_cast<int>(flow_.buffer_sizes.size()));
      flow_.buffer_sizes.push_back(0);
    }
    const int buffer = free_.back();
    free_.pop_back();
    flow_.buffer_sizes[buffer] = std::max(flow_.buffer_sizes[buffer], value.dims.size());
    return buffer;
  }

  const std::vector<Graph::Value>& values_;
  std::vector<int> readers_;
  std::vector<bool> learns_;  // Whether a parameter lies behind the value.
  std::vector<int> free_;
  Dataflow flow_;
};

}  // namespace

Dataflow PlanDataflow(const Graph& graph) { return Planner(graph).Plan(); }

}  // namespace tally
