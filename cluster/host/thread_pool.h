#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"

namespace tally {

// Runs jobs in the order given.
class ThreadPool {
 public:
  using Job = absl::AnyInvocable<void() &&>;

  // An idle thread looks for work for `spin` before it sleeps. Waking a thread takes as long as a
  // small model's whole optimizer pass.
  explicit ThreadPool(int threads, std::chrono::microseconds spin = {});
  ~ThreadPool() { Stop(); }

  void Run(Job job);

  // Waits for running jobs, and drops all others, now or later.
  void Stop();

 private:
  void Work();
  Job Next();

  const std::chrono::microseconds spin_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> jobs_;
  std::atomic<bool> has_jobs_ = false;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tally
