#include "model/passes/recomputation.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>

namespace tally {

std::vector<Range> ChooseRecomputed(const Graph& graph) {
  std::vector<int> readers(graph.values.size());
  std::vector<bool> follows_weights(graph.values.size());
  double total = 0;
  for (const GraphNode& node : graph.nodes) {
    for (const int input : node.inputs) ++readers[input];
    const bool follows = !node.tensors.empty() || std::ranges::any_of(node.inputs, [&](int input) {
      return follows_weights[input];
    });
    for (const int output : node.outputs) follows_weights[output] = follows;
    for (const ValueType& out : node.out) total += static_cast<double>(out.size());
  }

  std::vector<Range> runs;
  std::map<int, int64_t> live;  // The sizes of the values of floats that are still to be read.
  int64_t start = 0;
  double size = 0;
  for (int64_t i = 0; i + 1 < std::ssize(graph.nodes); ++i) {
    const GraphNode& node = graph.nodes[i];
    for (const int input : node.inputs) {
      if (--readers[input] == 0) live.erase(input);
    }
    for (const int output : node.outputs) {
      const ValueType& type = graph.values[output];
      size += static_cast<double>(type.size());
      // Masks and the like last through all layers, and must not keep a run from ending.
      if (readers[output] > 0 && type.element == ScalarType::kFloat && follows_weights[output])
        live[output] = type.size();
    }
    // The batch may be gone by the time that backward runs.
    const bool reads_batch = node.Is("input") || node.Is("tokens");
    const bool ends_run =
        live.size() == 1 && size >= std::sqrt(total * static_cast<double>(live.begin()->second));
    if (!reads_batch && !ends_run) continue;
    if (!reads_batch) runs.push_back({start, i + 1});
    start = i + 1;
    size = 0;
  }
  return runs;
}

}  // namespace tally
