#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/floats.h"
#include "common/numbers/safetensors.h"
#include "model/graph.h"

namespace tally {

// The tensors that a model takes from a safetensors file. They point into the file.
struct Pretrained {
  std::map<int, StoredTensor> tensors;  // By their place in the layout.
  std::vector<std::string> notes;       // For people: what was taken, and what was not.
};

// Finds a graph's tensors in the file, by name. The file must have them all, but for those of a new
// head.
absl::StatusOr<Pretrained> FindPretrained(const Graph& graph, std::string_view file,
                                          bool new_head = false);

// One chunk of the graph's weights. Tensors that `pretrained` lacks are drawn from `seed`. Fails on
// a value in the file that is not a finite float.
absl::StatusOr<Payload> MakeChunk(const Graph& graph, const Pretrained& pretrained, uint64_t seed,
                                  ChunkId chunk);

// All chunks, from a file that has every tensor.
absl::StatusOr<std::vector<Payload>> LoadWeights(const Graph& graph, std::string_view file);

}  // namespace tally
