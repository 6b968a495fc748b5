#pragma once

#include <algorithm>
#include <optional>
#include <ranges>
#include <vector>

#include "model/backend.h"

namespace tally {

// Which of a worker's lanes are at work. A sweep's models take turns on them.
class LanePool {
 public:
  struct Place {
    int lane;
    int engine;  // Of the model that has taken the lane.
  };

  explicit LanePool(int lanes) {
    for (int lane = lanes; lane-- > 0;) idle_.push_back(lane);
  }

  int idle() const { return static_cast<int>(idle_.size()); }

  // An idle lane on which the model has an engine: the one that ran last, unless `only` is given.
  std::optional<Place> Take(const CompiledModel& compiled, std::optional<int> only) {
    for (const int lane : std::views::reverse(idle_)) {
      const auto engine = std::ranges::find(compiled.engine_lanes, lane);
      const bool has_engine =
          compiled.engine_lanes.empty() || engine != compiled.engine_lanes.end();
      if (only.value_or(lane) != lane || !has_engine) continue;
      std::erase(idle_, lane);
      return Place{lane, compiled.engine_lanes.empty()
                             ? lane
                             : static_cast<int>(engine - compiled.engine_lanes.begin())};
    }
    return std::nullopt;
  }

  void Release(Place place) { idle_.push_back(place.lane); }

 private:
  std::vector<int> idle_;
};

}  // namespace tally
