#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/floats.h"
#include "model/graph.h"

namespace tally {

struct Pretrained {
  std::vector<Payload> weights;    // Chunk by chunk.
  std::vector<std::string> notes;  // For people: what was taken, and what was not.
};

// Takes a graph's weights from a safetensors file, by name. The file must have them all, but for
// those of a new head, which are drawn from `seed`.
absl::StatusOr<Pretrained> LoadWeights(const Graph& graph, std::string_view file,
                                       bool new_head = false, uint64_t seed = 0);

}  // namespace tally
