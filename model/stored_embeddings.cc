#include "model/stored_embeddings.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "common/base/errors.h"
#include "common/numbers/batch_rows.h"
#include "common/numbers/floats.h"
#include "common/numbers/safetensors.h"

namespace tally {

absl::StatusOr<StoredEmbeddings> StoredEmbeddings::Open(const Layout& layout,
                                                        std::string_view file) {
  ASSIGN_OR_RETURN(const auto stored, ParseSafetensors(file));
  StoredEmbeddings embeddings;
  embeddings.tables_ = layout.embeddings();
  for (const EmbeddingTable& table : layout.embeddings()) {
    const auto keys = stored.find(table.keys_name());
    const auto rows = stored.find(table.name());
    if (keys == stored.end() || rows == stored.end() || keys->second.type != "I64" ||
        rows->second.type != "F32" ||
        rows->second.shape != Shape{Elements(keys->second.shape), table.features()}) {
      return InputError("it lacks the embedding table '", table.name(), "'");
    }
    embeddings.tensors_.push_back({keys->second.bytes, rows->second.bytes});
  }
  return embeddings;
}

const char* StoredEmbeddings::RowOf(size_t table, Key key) const {
  const auto [keys, rows] = tensors_[table];
  const auto key_at = [&](size_t place) {
    Key stored = 0;
    std::memcpy(&stored, &keys[place * sizeof stored], sizeof stored);
    return stored;
  };
  const auto places = std::views::iota(size_t{0}, keys.size() / sizeof(Key));
  const auto place = std::ranges::lower_bound(places, key, {}, key_at);
  if (place == places.end() || key_at(*place) != key) return nullptr;
  return &rows[*place * FloatBytes(tables_[table].features())];
}

void StoredEmbeddings::Pool(const Batch& batch, Batch& pooled) const {
  RowSet found = KeysOf(batch);
  for (size_t table = 0; table < tables_.size(); ++table) {
    const int64_t features = tables_[table].features();
    KeyedRows& own = found[table];
    own.values.resize(own.keys.size() * features);
    for (size_t i = 0; i < own.keys.size(); ++i) {
      if (const char* row = RowOf(table, own.keys[i]))
        std::memcpy(&own.values[i * features], row, FloatBytes(features));
    }
  }
  PoolRows(tables_, batch, found, pooled);
}

}  // namespace tally
