#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "common/base/range.h"
#include "common/protocol/schedule.h"

namespace tally {

// How fast a worker computes slices.
struct WorkerSpeed {
  int lanes;
  double seconds = 1;  // For one slice on one lane. Above 0.

  double SecondsFor(Range slices) const {
    return static_cast<double>(CeilDiv(slices.size(), lanes)) * seconds;
  }
};

// Deals slices to workers, as a range each. The step takes as little time as it can; within that,
// ranges end on the roundest numbers, so that they make few nodes. Workers that would not make it
// quicker get an empty range.
std::vector<Range> DealSlices(int64_t slices, absl::Span<const WorkerSpeed> speeds);

// "batch 128 = 4 slices of 32; 4 of 64 lanes usable", with the remedy if some are not.
std::string DescribeParallelism(const Slicing& step, int64_t lanes, int parts = 1);

}  // namespace tally
