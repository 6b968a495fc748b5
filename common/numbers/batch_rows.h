#pragma once

#include "absl/types/span.h"
#include "common/numbers/batch.h"
#include "common/numbers/rows.h"

// Between a job file's embedding tables and its engines. Those see only each example's pooled rows,
// side by side, so they work alike on any device and for tables of any size.
namespace tally {

// The unique keys of a batch.
RowSet KeysOf(const Batch& batch);

// Makes `pooled` the batch with its `rows`, in place of its ids. `rows` are those of KeysOf.
void PoolRows(absl::Span<const EmbeddingTable> tables, const Batch& batch, const RowSet& rows,
              Batch& pooled);

// The gradient of the tables' rows, from that of the pooled ones.
RowSet GradientOfRows(absl::Span<const EmbeddingTable> tables, const Batch& batch,
                      absl::Span<const float> of_pooled);

}  // namespace tally
