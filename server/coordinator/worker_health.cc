#include "server/coordinator/worker_health.h"

#include <algorithm>

namespace tally {
namespace {

constexpr size_t kEnoughTimings = 3;
constexpr double kLeastSeconds = 1e-7;
constexpr double kMostSeconds = 1e6;

// A timing lasts a minute, or for so many slices' time that another try costs little.
constexpr absl::Duration kTimingLasts = absl::Minutes(1);
constexpr double kTimingLastsSlices = 50;

constexpr absl::Duration kShortestBench = absl::Seconds(2);
constexpr absl::Duration kLongestBench = absl::Minutes(5);

}  // namespace

void WorkerHealth::OnPong(const proto::Pong::Worker& pong, absl::Time now) {
  busy_ = pong.busy();
  cut_off_ = pong.cut_off();
  if (pong.slices() > 0 && pong.seconds() >= 0) {
    slices_.Add(std::clamp(pong.seconds() / static_cast<double>(pong.slices()), kLeastSeconds,
                           kMostSeconds));
    timed_at_ = now;
  } else if (now - timed_at_ >
             kTimingLasts + absl::Seconds(kTimingLastsSlices * slices_.Typical())) {
    slices_ = {};
  }
}

std::optional<double> WorkerHealth::seconds_per_slice() const {
  return slices_.count() >= kEnoughTimings ? std::optional(slices_.Typical()) : std::nullopt;
}

void WorkerHealth::Bench(absl::Time now) {
  const bool is_relapse = now - benched_at_ < 2 * kLongestBench;
  bench_time_ = is_relapse ? std::min(2 * bench_time_, kLongestBench) : kShortestBench;
  benched_ = busy_ = true;  // Until it says otherwise.
  benched_at_ = now;
}

bool WorkerHealth::HasRecovered(absl::Time now) const {
  return now >= benched_at_ + bench_time_ && !busy_ && !cut_off_;
}

}  // namespace tally
