#pragma once

#include <cstdint>

#include "common/numbers/batch.h"
#include "model/graph.h"

namespace tally {

// Made-up examples that fit the graph and its loss, for trying a back end without the job's data.
Batch ProbeBatch(const Graph& graph, int64_t examples, uint64_t seed);

}  // namespace tally
