#pragma once

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "common/base/ids.h"
#include "common/numbers/totals.h"

namespace tally::attached {

// What the loop begins each of the latest steps with. Thread-safe.
class LoopStates {
 public:
  void Add(Step step, LoopState state) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(latest_, [&](const Entry& entry) { return entry.first == step; });
    latest_.emplace_back(step, std::move(state));
    if (latest_.size() > kKept) latest_.pop_front();
  }

  // Empty for a step that is long over, so that nobody wants its slices.
  LoopState Of(Step step) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(latest_, step, &Entry::first);
    return found == latest_.end() ? LoopState() : found->second;
  }

 private:
  using Entry = std::pair<Step, LoopState>;
  static constexpr size_t kKept = 8;

  std::mutex mutex_;
  std::deque<Entry> latest_;  // In the order of their coming, which a rollback turns back.
};

}  // namespace tally::attached
