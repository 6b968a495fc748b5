#pragma once

#include <cstdint>

#include "common/protocol/plan.h"

namespace tally {

// The most bytes that one server's numbers take, however many workers there are. docs/clusters.md
// explains the terms.
int64_t ServerMemoryCap(const Plan& plan, int shard, int servers, int64_t spare_bytes);

}  // namespace tally
