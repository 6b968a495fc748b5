#include "cluster/host/thread_pool.h"

#include <utility>

namespace tally {

ThreadPool::ThreadPool(int threads, std::chrono::microseconds spin) : spin_(spin) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

void ThreadPool::Run(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    if (stopped_) return;
    jobs_.push_back(std::move(job));
  }
  has_jobs_ = true;
  wake_.notify_one();
}

void ThreadPool::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    jobs_.clear();
  }
  wake_.notify_all();
  threads_.clear();
}

void ThreadPool::Work() {
  while (Job job = Next()) std::move(job)();
}

ThreadPool::Job ThreadPool::Next() {
  const auto until = std::chrono::steady_clock::now() + spin_;
  std::unique_lock lock(mutex_);
  while (jobs_.empty() && std::chrono::steady_clock::now() < until) {
    has_jobs_ = false;
    lock.unlock();
    // Yielding lets a loader thread have the core meanwhile.
    while (!has_jobs_ && std::chrono::steady_clock::now() < until) std::this_thread::yield();
    lock.lock();
  }
  wake_.wait(lock, [&] { return stopped_ || !jobs_.empty(); });
  if (stopped_) return nullptr;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

}  // namespace tally
