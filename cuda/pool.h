#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace tally::cuda {

// Recycles things that are slow to make. Thread-safe; they may outlive the pool.
template <typename T>
class Pool {
 public:
  // One that is free, as its last user left it, or else a new T(arguments...). It returns to the
  // pool when dropped.
  template <typename... Arguments>
  std::shared_ptr<T> Acquire(const Arguments&... arguments) const {
    std::unique_ptr<T> item = free_list_->Take();
    if (item == nullptr) item = std::make_unique<T>(arguments...);
    return {item.release(), [free_list = free_list_](T* dropped) { free_list->Put(dropped); }};
  }

 private:
  class FreeList {
   public:
    std::unique_ptr<T> Take() {
      const absl::MutexLock lock(mutex_);
      if (free_.empty()) return nullptr;
      std::unique_ptr<T> item = std::move(free_.back());
      free_.pop_back();
      return item;
    }
    void Put(T* item) {
      const absl::MutexLock lock(mutex_);
      free_.emplace_back(item);
    }

   private:
    absl::Mutex mutex_;
    std::vector<std::unique_ptr<T>> free_ ABSL_GUARDED_BY(mutex_);
  };

  std::shared_ptr<FreeList> free_list_ = std::make_shared<FreeList>();
};

}  // namespace tally::cuda
