#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace tally {

// Whether a peer can have measured this. Deadlines follow from such figures.
inline bool IsPlausibleTime(double seconds) { return seconds >= 0 && seconds < 1e7; }

// The last few durations of something, in seconds. One that a fault has stretched does not move
// their median.
class RecentTimes {
 public:
  void Add(double seconds) { times_[added_++ % times_.size()] = seconds; }
  size_t count() const { return std::min(added_, times_.size()); }

  // The lower median; 0 if there are none.
  double Typical() const {
    if (added_ == 0) return 0;
    auto times = times_;
    const size_t middle = (count() - 1) / 2;
    std::nth_element(times.begin(), times.begin() + middle, times.begin() + count());
    return times[middle];
  }

 private:
  std::array<double, 5> times_{};
  size_t added_ = 0;
};

}  // namespace tally
