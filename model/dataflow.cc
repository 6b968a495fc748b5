#include "model/dataflow.h"

#include <algorithm>
#include <variant>

namespace tally {
namespace {

template <typename... Ops>
bool IsOneOf(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

bool IsElementwise(const Op& op) { return IsOneOf<op::Activation, op::Dropout, op::Add>(op); }

// GELU differentiates from its input, and the other activations from their output.
bool IsGelu(const Op& op) {
  return IsOneOf<op::Activation>(op) &&
         std::get<op::Activation>(op).kind == op::Activation::Kind::kGelu;
}
bool BackwardReadsOutput(const Graph::Value& value) {
  return value.then_relu || (IsOneOf<op::Activation>(value.op) && !IsGelu(value.op));
}

class Planner {
 public:
  Planner(const Graph& graph, bool norms_in_place)
      : values_(graph.values),
        norms_in_place_(norms_in_place),
        readers_(values_.size()),
        needs_gradient_(values_.size()) {
    for (size_t i = 0; i < values_.size(); ++i) {
      needs_gradient_[i] = values_[i].trains;
      for (const int input : values_[i].inputs) {
        ++readers_[input];
        if (needs_gradient_[input]) needs_gradient_[i] = true;
      }
    }
  }

  Dataflow Plan() && {
    for (const Graph::Value& value : values_) {
      const bool in_place = OwnsItsInput(value) && !IsGelu(value.op) &&
                            !BackwardReadsOutput(values_[value.inputs[0]]);
      flow_.placements.push_back(
          {in_place ? flow_.placements[value.inputs[0]].value : Take(value)});
    }
    if (needs_gradient_.back()) flow_.placements.back().gradient = Take(values_.back());
    for (size_t i = values_.size(); i-- > 0;) PlaceInputGradients(values_[i], flow_.placements[i]);
    return std::move(flow_);
  }

 private:
  bool OwnsItsInput(const Graph::Value& value) const {
    return IsElementwise(value.op) && readers_[value.inputs[0]] == 1;
  }

  bool TakesGradientsPlace(const Graph::Value& value, size_t input) const {
    if (!IsOneOf<op::BatchNorm, op::GroupNorm>(value.op)) return input == 0 && OwnsItsInput(value);
    return norms_in_place_ && input + 1 == value.inputs.size() &&
           !flow_.placements[value.inputs[input]].gradient;
  }

  void PlaceInputGradients(const Graph::Value& value, Dataflow::Placement& placement) {
    if (!placement.gradient) return;
    for (size_t i = 0; i < value.inputs.size(); ++i) {
      const Graph::Value& input = values_[value.inputs[i]];
      if (!needs_gradient_[value.inputs[i]]) continue;
      const int buffer = TakesGradientsPlace(value, i) ? *placement.gradient : Take(input);
      placement.to_inputs[i] = buffer;
      std::optional<int>& gradient = flow_.placements[value.inputs[i]].gradient;
      if (gradient) {
        placement.merges.push_back({buffer, *gradient, input.dims.size()});
      } else {
        gradient = buffer;
      }
    }
    for (const Dataflow::Merge& merge : placement.merges) free_.push_back(merge.from);
    if (std::ranges::count(placement.to_inputs, placement.gradient) == 0)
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
  bool norms_in_place_;
  std::vector<int> readers_;
  std::vector<bool> needs_gradient_;  // Whether a trained tensor lies behind the value.
  std::vector<int> free_;
  Dataflow flow_;
};

}  // namespace

Dataflow PlanDataflow(const Graph& graph, bool norms_in_place) {
  return Planner(graph, norms_in_place).Plan();
}

}  // namespace tally
