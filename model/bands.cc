#include "model/bands.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace tally {

std::vector<Band> CutIntoBands(const Graph& graph, int64_t least) {
  std::vector<Band> bands;
  Band rest{{1, std::ssize(graph.values)}, {0, graph.layout.size()}};
  for (int64_t value = rest.values.hi - 1; value > 1 && least > 0; --value) {
    const Range tensors = graph.values[value].tensors;
    if (tensors.empty() || tensors.lo == 0) continue;
    // Fusion may have moved an op past those of later tensors.
    const auto has_later_tensors = [&](const Graph::Value& earlier) {
      return !earlier.tensors.empty() && earlier.tensors.lo > tensors.lo;
    };
    if (std::ranges::any_of(graph.values | std::views::take(value), has_later_tensors)) continue;
    const int64_t cut = graph.layout.RangeOf(static_cast<int>(tensors.lo)).lo;
    if (rest.floats.hi - cut < std::max(least, rest.floats.size() / 3)) continue;
    bands.push_back(
        {{value, std::exchange(rest.values.hi, value)}, {cut, std::exchange(rest.floats.hi, cut)}});
  }
  bands.push_back(rest);
  std::ranges::reverse(bands);
  return bands;
}

}  // namespace tally
