#pragma once

#include <functional>
#include <utility>

#include "absl/status/status.h"
#include "common/protocol/machine.h"

namespace tally {

// Starts the tasks of one generation of a shard, and knows whether any still runs.
class ShardTasks {
 public:
  ShardTasks(Outbox& out, std::function<void(const absl::Status&)> on_failure)
      : out_(out), on_failure_(std::move(on_failure)) {}

  // `work` returns a StatusOr. `done` gets its value, unless it has failed or is no longer wanted.
  template <typename Work, typename Done>
  void Start(const char* name, Work work, Done done) {
    ++running_;
    out_.Start({TaskKind::kCompute, name}, std::move(work),
               [this, done = std::move(done)](auto result) mutable {
                 --running_;
                 if (Accept(result.status())) done(*std::move(result));
               });
  }

  // Whether a result is to be used. Reports it if it is a failure.
  bool Accept(const absl::Status& status) {
    if (!retired_ && !status.ok()) on_failure_(status);
    return !retired_ && status.ok();
  }

  // No result is wanted any more.
  void Retire() { retired_ = true; }
  bool idle() const { return running_ == 0; }

 private:
  Outbox& out_;
  const std::function<void(const absl::Status&)> on_failure_;
  int64_t running_ = 0;
  bool retired_ = false;
};

}  // namespace tally
