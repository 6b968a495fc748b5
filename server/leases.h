#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "common/range.h"
#include "common/schedule.h"

namespace tally {

// Deals slices to workers with these numbers of lanes, as a range each. The step takes as few
// rounds as it can; within that, ranges end on the roundest numbers, so that they make few nodes.
// Workers that would not make it quicker get an empty range.
std::vector<Range> DealSlices(int64_t slices, absl::Span<const int> lanes);

// "batch 128 = 4 slices of 32; 4 of 64 lanes usable", with the remedy if some are not.
std::string DescribeParallelism(const Slicing& step, int64_t lanes);

}  // namespace tally
