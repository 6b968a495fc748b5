#include "server/leases.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "common/errors.h"

namespace tally {
namespace {

// The number from `least` to `most` with the most trailing zero bits.
int64_t Roundest(int64_t least, int64_t most) {
  int64_t roundest = most;
  while ((roundest & (roundest - 1)) >= least) roundest &= roundest - 1;
  return roundest;
}

}  // namespace

std::vector<Range> DealSlices(int64_t slices, absl::Span<const int> lanes) {
  std::vector<Range> ranges(lanes.size());
  if (lanes.empty()) return ranges;
  int64_t lanes_left = std::accumulate(lanes.begin(), lanes.end(), int64_t{0});
  const int64_t rounds = CeilDiv(slices, lanes_left);
  int64_t next = 0;
  for (size_t i = 0; i < lanes.size() && next < slices; ++i) {
    lanes_left -= lanes[i];
    const int64_t least = std::max(next + 1, slices - lanes_left * rounds);
    const int64_t most = next + lanes[i] * rounds;
    ranges[i] = {next, most >= slices ? slices : Roundest(least, most)};
    next = ranges[i].hi;
  }
  return ranges;
}

std::string DescribeParallelism(const Slicing& step, int64_t lanes) {
  std::string text = absl::StrCat("batch ", step.examples(), " = ", Count(step.count(), "slice"),
                                  " of ", absl::StrJoin(step.Sizes(), " or "));
  if (lanes == 0) return text;
  absl::StrAppend(&text, "; ", std::min(lanes, step.count()), " of ", Count(lanes, "lane"),
                  " usable");
  if (lanes > step.count()) {
    absl::StrAppend(&text, " (to use more, raise batch.global or lower batch.slice)");
  }
  return text;
}

}  // namespace tally
