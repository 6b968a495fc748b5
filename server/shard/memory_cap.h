#pragma once

#include <cstdint>

#include "common/numbers/layout.h"
#include "common/protocol/schedule.h"
#include "proto/job.pb.h"

namespace tally {

// The most bytes that one server's numbers take, however many workers there are. docs/clusters.md
// explains the terms.
int64_t ServerMemoryCap(const proto::Plan& plan, const Layout& layout, const Schedule& schedule,
                        int shard, int servers, int64_t spare_bytes);

}  // namespace tally
