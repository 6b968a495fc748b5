#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/numbers/layout.h"
#include "common/numbers/rows.h"
#include "proto/lane.pb.h"
#include "worker/attached/shared_memory.h"

// Between the ids and rows that a lane has in the shared file, and the sorted, unique keys that
// travel.
namespace tally::attached {

using Lookups = google::protobuf::RepeatedPtrField<proto::Lookup>;

// Answers a lane's lookups during one order. It keeps what it has fetched, so that an audit can
// have the same rows long after the servers have changed them.
class RowsOfOrder {
 public:
  // Gives the keys their rows; or nothing, if the version is gone.
  using Source = std::function<std::optional<RowSet>(RowSet keys)>;

  explicit RowsOfOrder(Source source) : source_(std::move(source)) {}

  absl::Status Answer(const Layout& layout, SharedFile& file, const Lookups& lookups);
  // Whether some rows were, so that zeros have stood in for them.
  bool is_gone() const { return is_gone_; }
  // It answers from what it has kept from now on, for any thread, and with zeros for other keys.
  void Close() { source_ = nullptr; }

 private:
  void Recall(const Layout& layout, RowSet& rows) const;

  Source source_;
  std::vector<RowSet> fetched_;
  bool is_gone_ = false;
};

// The rows of version 0, as training reads them. `first_weights` are all of them, in one array.
RowsOfOrder::Source FirstRows(const Layout& layout, Floats first_weights);

// Adds up the gradients that a lane has given for each id, in its order.
absl::StatusOr<RowSet> SumRowGradients(const Layout& layout, SharedFile& file,
                                       const Lookups& gradients);

}  // namespace tally::attached
