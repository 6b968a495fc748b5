#pragma once

#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace tally::attached {

// Reasons why a program's results may not repeat, from all of its lanes. Thread-safe.
class DeterminismWarnings {
 public:
  void Add(std::string warning) {
    const std::scoped_lock lock(mutex_);
    if (seen_.insert(warning).second) new_.push_back(std::move(warning));
  }

  void Clear() {
    const std::scoped_lock lock(mutex_);
    seen_.clear();
    new_.clear();
  }

  bool any() {
    const std::scoped_lock lock(mutex_);
    return !seen_.empty();
  }

  // Each is returned once, however often it is added.
  std::vector<std::string> TakeNew() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(new_, {});
  }

 private:
  std::mutex mutex_;
  std::set<std::string> seen_;
  std::vector<std::string> new_;
};

}  // namespace tally::attached
