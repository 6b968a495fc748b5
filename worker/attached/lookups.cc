#include "worker/attached/lookups.h"

#include <algorithm>
#include <cstring>

#include "common/base/errors.h"

namespace tally::attached {
namespace {

constexpr int64_t kMostIds = int64_t{1} << 31;

// All of one table's lookups, end to end.
struct Indexed {
  struct Part {
    int64_t count;
    Floats rows;
  };

  // Calls `visit` with each id's row in the shared file, and its place among the unique keys.
  template <typename Visit>
  void ForEachId(int64_t features, const Visit& visit) const {
    const uint32_t* place = index.places().data();
    for (const Part& part : parts) {
      for (int64_t i = 0; i < part.count; ++i) visit(&part.rows[i * features], *place++);
    }
  }

  std::vector<Part> parts;
  std::vector<Key> keys;
  KeyIndex index;
};

absl::StatusOr<std::vector<Indexed>> Index(const Layout& layout, SharedFile& file,
                                           const Lookups& lookups) {
  std::vector<Indexed> tables(layout.embeddings().size());
  for (const proto::Lookup& lookup : lookups) {
    if (!Range{0, std::ssize(tables)}.Contains(lookup.table()))
      return InputError("there is no embedding table ", lookup.table());
    const EmbeddingTable& table = layout.embeddings()[lookup.table()];
    Indexed& own = tables[lookup.table()];
    const int64_t known = std::ssize(own.keys);
    if (!Range{0, kMostIds - known}.Contains(lookup.count()))
      return InputError("a slice passes the limit of 2^31 ids for a table; make it smaller");
    ASSIGN_OR_RETURN(const Floats ids, file.At(lookup.ids(), 2 * lookup.count()));
    ASSIGN_OR_RETURN(Floats rows, file.At(lookup.rows(), lookup.count() * table.features()));
    own.parts.push_back({lookup.count(), std::move(rows)});
    own.keys.resize(known + lookup.count());
    for (int64_t i = 0; i < lookup.count(); ++i) {
      int64_t id = 0;
      std::memcpy(&id, &ids[2 * i], sizeof id);
      if (!table.Has(id)) return InputError("'", table.name(), "' has no row ", id);
      own.keys[known + i] = table.KeyOf(id);
    }
  }
  for (Indexed& table : tables) table.index.Assign(table.keys);
  return tables;
}

}  // namespace

absl::Status RowsOfOrder::Answer(const Layout& layout, SharedFile& file, const Lookups& lookups) {
  ASSIGN_OR_RETURN(const std::vector<Indexed> tables, Index(layout, file, lookups));
  RowSet keys;
  for (const Indexed& table : tables) keys.push_back({table.index.unique()});
  const RowSet* rows = &keys;
  if (std::optional<RowSet> found = source_ ? source_(keys) : std::nullopt) {
    rows = &fetched_.emplace_back(*std::move(found));
  } else {
    if (source_) is_gone_ = true;
    Recall(layout, keys);
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    const int64_t features = layout.embeddings()[i].features();
    tables[i].ForEachId(features, [&, &values = (*rows)[i].values](float* row, uint32_t place) {
      std::copy_n(&values[place * features], features, row);
    });
  }
  return absl::OkStatus();
}

void RowsOfOrder::Recall(const Layout& layout, RowSet& rows) const {
  for (size_t table = 0; table < rows.size(); ++table) {
    const int64_t features = layout.embeddings()[table].features();
    KeyedRows& own = rows[table];
    own.values.resize(own.keys.size() * features);
    for (const RowSet& fetched : fetched_) {
      for (size_t i = 0; i < own.keys.size() && !fetched[table].keys.empty(); ++i) {
        if (const float* row = fetched[table].Find(own.keys[i]))
          std::copy_n(row, features, &own.values[i * features]);
      }
    }
  }
}

RowsOfOrder::Source FirstRows(const Layout& layout, Floats first_weights) {
  return [&layout, first_weights = std::move(first_weights)](RowSet rows) {
    const float* next = first_weights.get() + layout.size();
    for (size_t index = 0; index < rows.size(); ++index) {
      const EmbeddingTable& table = layout.embeddings()[index];
      rows[index].values.resize(rows[index].keys.size() * table.features());
      float* row = rows[index].values.data();
      for (const Key key : rows[index].keys) {
        if (table.is_bounded()) {
          std::copy_n(next + key * table.features(), table.features(), row);
        } else {
          table.DrawRow(key, row);
        }
        row += table.features();
      }
      next += table.proto().rows() * table.features();
    }
    return rows;
  };
}

absl::StatusOr<RowSet> SumRowGradients(const Layout& layout, SharedFile& file,
                                       const Lookups& gradients) {
  ASSIGN_OR_RETURN(const std::vector<Indexed> tables, Index(layout, file, gradients));
  RowSet sums(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i].parts.empty()) continue;
    const int64_t features = layout.embeddings()[i].features();
    sums[i] = tables[i].index.EmptyGradient(layout.embeddings()[i]);
    tables[i].ForEachId(features, [&, &values = sums[i].values](const float* row, uint32_t place) {
      float* sum = &values[place * features];
      for (int64_t j = 0; j < features; ++j) sum[j] += row[j];
    });
  }
  return sums;
}

}  // namespace tally::attached
