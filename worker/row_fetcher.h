#pragma once

#include <map>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "common/protocol/machine.h"
#include "worker/loader.h"
#include "worker/row_links.h"
#include "worker/workload.h"

namespace tally {

// Gets the rows that a worker's slices look up. A job file's keys are known once a slice is loaded,
// so its rows are asked for a step ahead, and each shard sends them the moment that it has them. An
// attached program's are pulled as it asks.
class RowFetcher {
 public:
  // Keeps references to all arguments.
  RowFetcher(Outbox& out, const Workload& workload, const Loader& loader);

  // All shards have reached `oldest`. It drops the rows of slices that are not upcoming.
  void Advance(absl::Span<const SliceKey> upcoming, Step oldest, RowLinks& links);
  void RollBack() { slices_.clear(); }

  // Whether the slice has yet to get its rows.
  bool Lacks(SliceKey key) const { return fetches_ahead_ && Get(key) == nullptr; }
  // Null unless they have been fetched ahead.
  std::shared_ptr<const RowSet> Get(SliceKey key) const;

 private:
  // A pull keeps a weak pointer to its own.
  struct Slice {
    std::shared_ptr<const RowSet> rows;
  };

  void FetchAhead(SliceKey key, const Batch& batch, RowLinks& links);
  void AwaitRequest();

  Outbox& out_;
  const Workload& workload_;
  const Loader& loader_;
  const bool fetches_ahead_;
  std::map<SliceKey, std::shared_ptr<Slice>> slices_;
  std::vector<std::shared_ptr<RowRequests::Request>> requests_;
};

}  // namespace tally
