#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "common/numbers/layout.h"
#include "server/coordinator/shard_set.h"

namespace tally {

// One whole version of the model, which the shards keep until it is unpinned.
struct PinnedModel {
  int64_t snapshot;
  std::vector<Version> versions;  // By part. Those of a sweep may have stopped, or kept their best.
};

// Fetches chunks of pinned snapshots from the shards that have them.
class SnapshotReader {
 public:
  using Done = std::function<void(std::vector<Payload>)>;

  // Keeps references to both.
  SnapshotReader(ShardSet& shards, const Layout& layout) : shards_(shards), layout_(layout) {}

  // `chunks` count from the part's first. `done` gets them in that order, unless the snapshot is
  // unpinned before. A link that breaks may lose them, so whoever has pinned it must then do that.
  void Read(int64_t snapshot, int part, std::vector<ChunkId> chunks, Done done, bool ema = false);
  absl::Status OnFetched(const proto::Fetched& fetched, Payload data);
  void Unpin(int64_t snapshot);

 private:
  struct Request {
    int64_t snapshot;
    std::vector<ChunkId> chunks;
    std::vector<Payload> data;  // Empty until it has come.
    Done done;
  };

  ShardSet& shards_;
  const Layout& layout_;
  std::map<int64_t, Request> requests_;
  int64_t last_request_ = 0;
};

}  // namespace tally
