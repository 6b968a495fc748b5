#include "common/numbers/batch_rows.h"

namespace tally {

RowSet KeysOf(const Batch& batch) {
  RowSet keys;
  for (const IdLists& ids : batch.ids) keys.push_back({ids.index.unique()});
  return keys;
}

void PoolRows(absl::Span<const EmbeddingTable> tables, const Batch& batch, const RowSet& rows,
              Batch& pooled) {
  int64_t width = 0;
  for (const EmbeddingTable& table : tables) width += table.features();
  pooled.size = batch.size;
  pooled.inputs = batch.inputs;
  pooled.labels = batch.labels;
  pooled.values = batch.values;
  pooled.rows.resize(batch.size * width);
  float* first = pooled.rows.data();
  for (size_t i = 0; i < tables.size(); first += tables[i++].features())
    batch.ids[i].Pool(tables[i], rows[i], width, first);
}

RowSet GradientOfRows(absl::Span<const EmbeddingTable> tables, const Batch& batch,
                      absl::Span<const float> of_pooled) {
  RowSet gradient;
  const float* first = of_pooled.data();
  for (size_t i = 0; i < tables.size(); first += tables[i++].features())
    gradient.push_back(batch.ids[i].Gradient(tables[i], first, std::ssize(of_pooled) / batch.size));
  return gradient;
}

}  // namespace tally
