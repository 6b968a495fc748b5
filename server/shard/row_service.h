#pragma once

#include <map>

#include "absl/status/status.h"
#include "common/protocol/machine.h"
#include "common/protocol/row_messages.h"
#include "server/shard/shard_rows.h"

namespace tally {

// A shard's dealings with workers about the rows of its embedding tables.
class RowService {
 public:
  // Keeps references to all arguments.
  RowService(Outbox& out, const ShardPlan& plan, ShardRows& rows)
      : out_(out),
        plan_(plan),
        rows_(rows),
        decoder_(plan.layout.embeddings(), plan.shard, plan.servers) {}

  absl::Status OnPull(LinkId link, const proto::PullRows& pull, const Payload& data);
  // For a slice of the step in progress.
  absl::Status OnPush(LinkId link, const proto::PushRows& push, Totals totals, const Payload& data);
  void Forget(LinkId link) { unfinished_.erase(link); }

 private:
  // A slice's pieces follow each other on their link.
  struct Unfinished {
    int64_t step;
    int64_t slice;
    int pieces = 0;
    RowSet gradient;
  };

  Outbox& out_;
  const ShardPlan& plan_;
  ShardRows& rows_;
  const RowDecoder decoder_;
  std::map<LinkId, Unfinished> unfinished_;
};

}  // namespace tally
