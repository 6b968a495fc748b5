#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "common/numbers/floats.h"
#include "common/numbers/rows.h"

// The data of the messages about rows. Numbers are little-endian.
//
//   PullRows     for each table: an int64 count, and so many keys
//   PulledRows   the rows of all those keys, one after another
//   PushRows     for each table: an int64 count, which is -1 if the table has no gradient; so many
//                keys; as many uint32 counts, if the table counts keys; and the rows' gradients
namespace tally {

// Some of a RowSet's keys: as many of one server's as a message takes.
class RowShare {
 public:
  // Every server gets at least one share, and its keys in ascending order.
  static std::vector<std::vector<RowShare>> ByServer(absl::Span<const EmbeddingTable> tables,
                                                     const RowSet& rows, int servers);

  bool empty() const { return floats_ == 0; }

  // These take the arguments that it was made from.
  Payload EncodeKeys(const RowSet& rows) const;
  Payload EncodeGradient(absl::Span<const EmbeddingTable> tables, const RowSet& rows) const;
  // Copies the answer to EncodeKeys into `rows`, which has room for all of its keys' values.
  absl::Status DecodeValues(absl::Span<const EmbeddingTable> tables, const Payload& data,
                            RowSet& rows) const;

 private:
  // Neighbouring keys of one table.
  struct Run {
    size_t table;
    size_t first;
    size_t count;
  };

  std::vector<Run> runs_;  // In order.
  int64_t floats_ = 0;
};

// Checks what comes from workers: that keys ascend, and that they are one server's.
class RowDecoder {
 public:
  // Keeps a view of `tables`.
  RowDecoder(absl::Span<const EmbeddingTable> tables, int shard, int servers)
      : tables_(tables), shard_(shard), servers_(servers) {}

  absl::StatusOr<RowSet> Keys(const Payload& data) const;
  // Appends a piece to those before it.
  absl::Status AddGradient(const Payload& data, RowSet& gradient) const;

 private:
  absl::Status Add(const Payload& data, bool is_gradient, RowSet& rows) const;

  absl::Span<const EmbeddingTable> tables_;
  int shard_;
  int servers_;
};

}  // namespace tally
