#pragma once

#include <algorithm>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace tally {

// Is called when a request to a store has failed for a cause that may pass, with the time of all
// pauses so far. It waits for `pause`, or returns false to give up.
using Backoff =
    std::function<bool(const absl::Status& cause, absl::Duration paused, absl::Duration pause)>;

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename Value>
absl::Status StatusOf(const absl::StatusOr<Value>& result) {
  return result.status();
}

// Makes a request until it is not Unavailable, or `backoff` gives up.
template <typename Request>
auto Retry(const Backoff& backoff, const Request& request) {
  absl::Duration paused;
  for (absl::Duration pause = absl::Milliseconds(50);;
       pause = std::min(2 * pause, absl::Seconds(1))) {
    auto result = request();
    if (!absl::IsUnavailable(StatusOf(result)) || !backoff(StatusOf(result), paused, pause))
      return result;
    paused += pause;
  }
}

}  // namespace tally
