#include "model/passes/bands.h"

#include <algorithm>
#include <utility>

namespace tally {

std::vector<Band> CutIntoBands(const Graph& graph, int64_t least) {
  // Where each node's tensors would begin a band. Those that it shares with an earlier node stay
  // with that one; and fusion may have moved a node past those of later tensors.
  const int64_t count = std::ssize(graph.nodes);
  std::vector<int64_t> cuts(count);
  std::vector<bool> seen(graph.layout.num_tensors());
  for (int i = 0, tensors = 0, end = 0; i < count; ++i) {
    const int before = tensors;
    const bool has_all_before = before == end;
    for (const auto& [role, tensor] : graph.nodes[i].tensors) {
      tensors += seen[tensor] ? 0 : 1;
      seen[tensor] = true;
      end = std::max(end, tensor + 1);
    }
    if (has_all_before && tensors > before) cuts[i] = graph.layout.RangeOf(before).lo;
  }

  std::vector<Band> bands;
  Band rest{{0, count}, {0, graph.layout.size()}};
  for (int64_t node = count; least > 0 && node-- > 0;) {
    const int64_t cut = cuts[node];
    if (cut == 0 || rest.floats.hi - cut < std::max(least, rest.floats.size() / 3)) continue;
    bands.push_back(
        {{node, std::exchange(rest.nodes.hi, node)}, {cut, std::exchange(rest.floats.hi, cut)}});
  }
  bands.push_back(rest);
  std::ranges::reverse(bands);
  return bands;
}

}  // namespace tally
