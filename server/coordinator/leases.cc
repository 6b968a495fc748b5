#include "server/coordinator/leases.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/str_join.h"
#include "common/base/errors.h"

namespace tally {
namespace {

// The number from `least` to `most` with the most trailing zero bits.
int64_t Roundest(int64_t least, int64_t most) {
  int64_t roundest = most;
  while ((roundest & (roundest - 1)) >= least) roundest &= roundest - 1;
  return roundest;
}

// How many slices each worker can finish in the shortest time that suffices for all.
std::vector<int64_t> Capacities(int64_t slices, absl::Span<const WorkerSpeed> speeds) {
  std::vector<int64_t> capacities(speeds.size());
  std::multimap<double, size_t> rounds;  // When each worker would end its next.
  for (size_t i = 0; i < speeds.size(); ++i) rounds.emplace(speeds[i].seconds, i);
  for (double time = 0; slices > 0 || rounds.begin()->first == time;) {
    const auto round = rounds.extract(rounds.begin());
    const size_t i = round.mapped();
    time = round.key();
    capacities[i] += speeds[i].lanes;
    slices -= speeds[i].lanes;
    rounds.emplace(time + speeds[i].seconds, i);
  }
  return capacities;
}

}  // namespace

std::vector<Range> DealSlices(int64_t slices, absl::Span<const WorkerSpeed> speeds) {
  std::vector<Range> ranges(speeds.size());
  if (speeds.empty()) return ranges;
  const std::vector<int64_t> capacities = Capacities(slices, speeds);
  int64_t capacity_left = std::accumulate(capacities.begin(), capacities.end(), int64_t{0});
  int64_t next = 0;
  for (size_t i = 0; i < speeds.size() && next < slices; ++i) {
    if (capacities[i] == 0) continue;
    capacity_left -= capacities[i];
    const int64_t least = std::max(next + 1, slices - capacity_left);
    const int64_t most = next + capacities[i];
    ranges[i] = {next, most >= slices ? slices : Roundest(least, most)};
    next = ranges[i].hi;
  }
  return ranges;
}

std::string DescribeParallelism(const Slicing& step, int64_t lanes, int parts) {
  std::string text = absl::StrCat("batch ", step.examples(), " = ", Count(step.count(), "slice"),
                                  " of ", absl::StrJoin(step.Sizes(), " or "));
  if (parts > 1) absl::StrAppend(&text, ", for each of ", parts, " variants");
  if (lanes == 0) return text;
  absl::StrAppend(&text, "; ", std::min(lanes, step.count() * parts), " of ", Count(lanes, "lane"),
                  " usable");
  if (lanes > step.count() * parts) {
    absl::StrAppend(&text, " (to use more, raise batch.global or lower batch.slice)");
  }
  return text;
}

}  // namespace tally
