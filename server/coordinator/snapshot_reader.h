#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "common/numbers/layout.h"
#include "common/numbers/safetensors_encoder.h"
#include "server/coordinator/shard_set.h"

namespace tally {

// One whole version of the model, which the shards keep until it is unpinned.
struct PinnedModel {
  int64_t snapshot;
  std::vector<Version> versions;  // By part. Those of a sweep may have stopped, or kept their best.
};

// Fetches the pieces of pinned snapshots from the shards that have them.
//
// A call is answered unless its snapshot is unpinned before. A link that breaks may lose the
// answer, so whoever has pinned the snapshot must then do that.
class SnapshotReader {
 public:
  using Encoder = std::shared_ptr<const SafetensorsEncoder>;
  using Done = std::function<void(std::vector<Payload>)>;

  // Keeps references to both.
  SnapshotReader(ShardSet& shards, const Layout& layout) : shards_(shards), layout_(layout) {}

  // Lays a part's file out: at once, unless the shards have to count their rows first.
  void Open(int64_t snapshot, int part, std::function<void(Encoder)> done);
  // `done` gets what the encoder takes for that piece.
  void Read(int64_t snapshot, int part, const SafetensorsEncoder& encoder, int piece, Done done,
            bool ema = false);
  absl::Status OnFetched(int shard, const proto::Fetched& fetched, Payload data);
  void Unpin(int64_t snapshot);

 private:
  struct Request {
    proto::Fetch fetch;
    // By chunk, by page, or for counts by shard.
    std::vector<std::optional<Payload>> answers;
    Done done;
    std::shared_ptr<std::vector<int64_t>> row_counts;
  };

  void Send(int64_t snapshot, Request request);
  absl::StatusOr<size_t> PlaceOf(const Request& request, int shard, const proto::Fetched& fetched,
                                 size_t bytes) const;

  ShardSet& shards_;
  const Layout& layout_;
  std::map<int64_t, Request> requests_;
  int64_t last_request_ = 0;
};

}  // namespace tally
