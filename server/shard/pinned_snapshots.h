#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "common/protocol/uplink.h"
#include "server/shard/shard_state.h"

namespace tally {

// The versions that a shard keeps for the coordinator, and sends it piece by piece.
class PinnedSnapshots {
 public:
  // Keeps references to the first two.
  PinnedSnapshots(Outbox& out, Uplink& coordinator,
                  std::function<void(const absl::Status&)> on_failure)
      : out_(out), coordinator_(coordinator), on_failure_(std::move(on_failure)) {}

  // `state` must last until `idle()`, and until it is idle itself.
  absl::Status Pin(const proto::Release& release, ShardState& state);
  absl::Status OnFetch(const proto::Fetch& fetch);
  void Unpin(int64_t snapshot) { pinned_.erase(snapshot); }
  // What is being fetched is then not sent.
  void UnpinAll() { pinned_.clear(); }

  bool idle() const { return tasks_ == 0; }
  // Rows change in place, so they can go only one version past a snapshot.
  std::optional<Version> limit() const;

 private:
  struct Pinned {
    ShardState* state;
    Version version;
    std::map<ChunkId, Payload> weights;
    std::map<ChunkId, Payload> ema;
  };
  using Handle = std::shared_ptr<Pinned>;

  absl::Status FetchChunks(const Handle& pinned, const proto::Fetch& fetch);
  absl::Status FetchPage(const Handle& pinned, int64_t request, const proto::RowPage& page);
  void FetchRowCounts(const Handle& pinned, int64_t request);
  proto::Fetched& Answer(int64_t request, Payload data = {});

  Outbox& out_;
  Uplink& coordinator_;
  const std::function<void(const absl::Status&)> on_failure_;
  std::map<int64_t, Handle> pinned_;  // Tasks have weak pointers.
  int tasks_ = 0;
};

}  // namespace tally
