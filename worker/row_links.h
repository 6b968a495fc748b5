#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "common/numbers/totals.h"
#include "common/protocol/row_messages.h"
#include "common/protocol/uplink.h"

namespace tally {

// What a worker pulls of embedding tables and pushes to them, on its links to all shards. It
// repeats both when a link has broken.
class RowLinks {
 public:
  // Gets the keys with their rows; or nothing, if the version is gone.
  using Done = std::function<void(std::optional<RowSet>)>;
  // One slice's.
  struct Gradient {
    int64_t slice;
    Totals totals;
    RowSet rows;
  };

  // Keeps a view of `tables`, and the links, which are by shard.
  RowLinks(absl::Span<const EmbeddingTable> tables, std::vector<Uplink*> links)
      : tables_(tables), links_(std::move(links)) {}

  // All shards must have reached the version before. Without any key, it is done at once.
  void Pull(Version version, bool training, RowSet keys, Done done);
  // It keeps the gradient until ForgetPushes.
  void Push(Step step, const Gradient& gradient);
  void ForgetPushes() { pushes_.clear(); }

  void OnLinkUp(int shard);
  absl::Status OnPulled(int64_t request, const Payload& data);
  void OnGone(int64_t request);
  // All pulls get nothing.
  void Close();

 private:
  struct Pulling {
    RowSet rows;
    Done done;  // Null once it has been called.
    int missing = 0;
  };
  struct Outgoing {
    int shard;
    Message message;
  };
  struct Request {
    Outgoing outgoing;
    RowShare share;
    std::shared_ptr<Pulling> pull;
  };

  int servers() const { return static_cast<int>(links_.size()); }
  void Send(const Outgoing& outgoing);

  absl::Span<const EmbeddingTable> tables_;
  std::vector<Uplink*> links_;
  std::map<int64_t, Request> requests_;
  int64_t last_request_ = 0;
  std::vector<Outgoing> pushes_;
};

}  // namespace tally
