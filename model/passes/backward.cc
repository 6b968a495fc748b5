#include "model/passes/backward.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/log/check.h"
#include "model/ops/catalog.h"

namespace tally {
namespace {

using Instructions = std::vector<Program::Instruction>;

class Writer {
 public:
  Writer(const Graph& graph, absl::Span<const Band> bands)
      : graph_(graph),
        bands_(bands),
        calls_(graph.nodes.size()),
        arrays_(graph.values.size()),
        gradients_(graph.values.size()),
        needs_gradient_(graph.values.size()) {
    program_.graph = &graph;
    program_.bands.resize(bands.size());
    for (size_t band = 0; band < bands.size(); ++band)
      GoForward(bands[band].nodes, program_.bands[band].forward);
    for (const GraphNode& node : graph.nodes) {
      const bool needs =
          node.trains || node.op->is_trained ||
          std::ranges::any_of(node.inputs, [&](int input) { return needs_gradient_[input]; });
      for (const int output : node.outputs) {
        needs_gradient_[output] = needs && graph.values[output].element == ScalarType::kFloat &&
                                  !node.op->stops_gradient(node);
      }
    }
  }

  void GoBackward(absl::Span<const Range> recomputed,
                  const std::function<bool(const GraphNode&)>& adds_to_dx) {
    for (size_t band = bands_.size(); band-- > 0;) {
      Instructions& instructions = program_.bands[band].backward;
      for (int64_t i = bands_[band].nodes.hi; i-- > bands_[band].nodes.lo;) {
        const GraphNode& node = graph_.nodes[i];
        const auto has_gradient = [&](int value) { return gradients_[value].has_value(); };
        if (!node.op->is_loss && std::ranges::none_of(node.outputs, has_gradient)) continue;
        for (; !recomputed.empty() && recomputed.back().hi > i; recomputed.remove_suffix(1)) {
          if (recomputed.back().Contains(i)) GoForward({recomputed.back().lo, i + 1}, instructions);
        }
        Differentiate(calls_[i], adds_to_dx(node), instructions);
      }
    }
  }

  Program Finish() && { return std::move(program_); }

 private:
  int NewArray(int value, bool is_gradient) {
    program_.arrays.push_back({value, is_gradient});
    return static_cast<int>(program_.arrays.size()) - 1;
  }

  int NewCall(Program::Call call, Instructions& instructions) {
    call.dx.resize(call.x.size());
    call.dy.resize(call.y.size());
    program_.calls.push_back(std::move(call));
    return instructions.emplace_back(static_cast<int>(program_.calls.size()) - 1).call;
  }

  void GoForward(Range nodes, Instructions& instructions) {
    for (int64_t i = nodes.lo; i < nodes.hi; ++i) {
      Program::Call call{&graph_.nodes[i]};
      for (const int input : call.node->inputs) call.x.push_back(arrays_[input]);
      for (const int output : call.node->outputs)
        call.y.push_back(arrays_[output] = NewArray(output, /*is_gradient=*/false));
      calls_[i] = NewCall(std::move(call), instructions);
    }
  }

  void Differentiate(int index, bool can_add, Instructions& instructions) {
    Program::Call& call = program_.calls[index];
    const GraphNode& node = *call.node;
    for (size_t i = 0; i < call.y.size(); ++i) call.dy[i] = gradients_[node.outputs[i]];
    for (const auto& [role, tensor] : node.tensors) {
      if (node.trains && !begun_.insert(tensor).second) call.begun_tensors.push_back(tensor);
    }
    std::vector<std::pair<int, int>> addends;  // A value, and a further gradient of it.
    for (size_t i = 0; i < call.x.size(); ++i) {
      const int value = node.inputs[i];
      if (!needs_gradient_[value]) continue;
      std::optional<int>& gradient = gradients_[value];
      if (i == 0 && can_add && gradient) {
        call.dx[i] = gradient;
        call.adds_to_dx = true;
        continue;
      }
      const int array = NewArray(value, /*is_gradient=*/true);
      call.dx[i] = array;
      if (gradient) {
        addends.emplace_back(value, array);
      } else {
        gradient = array;
      }
    }
    if (!node.op->is_loss) instructions.push_back({index, /*is_backward=*/true});
    for (const auto& [value, array] : addends) AddToGradient(node, value, array, instructions);
  }

  void AddToGradient(const GraphNode& reader, int value, int addend, Instructions& instructions) {
    auto sum = std::make_unique<GraphNode>();
    sum->message.set_op("add");
    sum->message.set_module(reader.message.module());
    sum->message.set_kind(reader.message.kind());
    sum->in = {graph_.values[value], graph_.values[value]};
    CHECK_OK(InferTypes(*sum));
    const int total = NewArray(value, /*is_gradient=*/true);
    const int before = std::exchange(gradients_[value], total).value_or(addend);
    NewCall({sum.get(), {before, addend}, {total}}, instructions);
    program_.sums.push_back(std::move(sum));
  }

  const Graph& graph_;
  absl::Span<const Band> bands_;
  Program program_;
  std::vector<int> calls_;  // The latest of each node.
  // By value:
  std::vector<int> arrays_;
  std::vector<std::optional<int>> gradients_;
  std::vector<bool> needs_gradient_;  // Whether a trained tensor lies behind it.

  std::set<int> begun_;  // Tensors.
};

}  // namespace

Program ForwardProgram(const Graph& graph, absl::Span<const Band> bands) {
  return Writer(graph, bands).Finish();
}

Program TrainingProgram(const Graph& graph, absl::Span<const Band> bands,
                        absl::Span<const Range> recomputed,
                        const std::function<bool(const GraphNode&)>& adds_to_dx) {
  Writer writer(graph, bands);
  writer.GoBackward(recomputed, adds_to_dx);
  return std::move(writer).Finish();
}

}  // namespace tally
