#pragma once

#include <functional>
#include <utility>

#include "common/protocol/machine.h"
#include "job/prepared_job.h"
#include "server/coordinator/shard_set.h"

namespace tally {

// Sends the shards version 0, a few chunks at a time, and no faster than they take them.
class FirstWeightsFeed {
 public:
  // Keeps a reference to `shards`. `source` may be null if the job has a checkpoint.
  FirstWeightsFeed(Outbox& out, ShardSet& shards, FirstWeights source, int64_t chunks,
                   std::function<void(const absl::Status&)> on_error)
      : out_(out),
        shards_(shards),
        source_(std::move(source)),
        chunks_(chunks),
        on_error_(std::move(on_error)) {}

  // Follows a Setup without a checkpoint. It goes on for as long as that generation does.
  void Start() { SendFrom(shards_.generation(), 0); }
  // Once there is a checkpoint: lets go of the source's files and memory.
  void Close() { source_ = nullptr; }

 private:
  void SendFrom(uint32_t generation, int64_t first);

  Outbox& out_;
  ShardSet& shards_;
  FirstWeights source_;
  const int64_t chunks_;
  const std::function<void(const absl::Status&)> on_error_;
};

}  // namespace tally
