#pragma once

#include <deque>
#include <memory>

#include "common/protocol/schedule.h"
#include "model/backend.h"
#include "worker/attached/driver.h"
#include "worker/attached/fixed_lanes.h"
#include "worker/attached/shared_memory.h"

namespace tally::attached {

// A program whose lanes have registered `sums`. A gradient stays on its lane's device for as long
// as that lane has more to add to it, and then moves to `shared`. If the lane's process ends before
// that, the slices are computed again and added up in `shared`, which gives the same bits.
//
// Keeps references to `drivers` and `fixed`.
CompiledModel WithDeviceSums(std::unique_ptr<SharedMemory> shared, std::deque<Driver>& drivers,
                             Schedule schedule, const FixedLanes& fixed);

}  // namespace tally::attached
