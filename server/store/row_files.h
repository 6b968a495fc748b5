#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/checkpoint.pb.h"
#include "server/embeddings/embedding_store.h"
#include "server/store/checkpoint_files.h"

// The embedding tables of checkpoints; see docs/checkpoints.md. Every call may wait for the disk.
namespace tally {

// What one server needs of a checkpoint's rows, whichever servers have written them.
proto::StoredRows ShareOf(const proto::StoredRows& rows, const Layout& layout, int shard,
                          int servers);

// A server's rows in the checkpoint before.
struct EarlierRows {
  Version version;
  proto::StoredRows rows;
};

// Writes the records that have changed since `earlier`, and returns its files with the new one. It
// writes all in their place if those files have grown too many, hold more than twice the records
// that there are, or are lost.
absl::StatusOr<proto::StoredRows> SaveRows(const CheckpointFiles& files,
                                           const proto::CheckpointId& id, int shard,
                                           absl::Span<const EmbeddingStore> stores,
                                           std::optional<EarlierRows> earlier);

// Reads one bucket of one table. `store` is at the checkpoint's version.
absl::Status LoadBucket(const CheckpointFiles& files, const proto::StoredRows& rows, int table,
                        int bucket, EmbeddingStore& store);

// Copies a checkpoint's rows into one file of another run, which has the same tables. It holds one
// bucket at a time. `is_readable` turns false if the error is that of `from`.
absl::StatusOr<proto::StoredRows> CopyRows(const CheckpointFiles& from,
                                           const proto::Manifest& manifest,
                                           const CheckpointFiles& to, const proto::CheckpointId& id,
                                           bool& is_readable);

}  // namespace tally
