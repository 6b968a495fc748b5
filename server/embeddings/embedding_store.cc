#include "server/embeddings/embedding_store.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "common/protocol/wire.h"

namespace tally {

absl::StatusOr<std::vector<EmbeddingStore>> EmbeddingStore::ForTables(
    const Layout& layout, const OptimizerSettings& settings, Version version) {
  std::vector<EmbeddingStore> stores;
  for (const EmbeddingTable& table : layout.embeddings()) {
    const int group = table.proto().group();
    const std::optional<int64_t> state =
        settings.HasGroup(group) ? RowRule::StateFloats(settings.OptionsOf(group), table.features())
                                 : std::nullopt;
    if (!state) return Malformed("an embedding table has no optimizer for its rows");
    stores.emplace_back(table, *state, version);
  }
  return stores;
}

EmbeddingStore::EmbeddingStore(const EmbeddingTable& table, int64_t state_floats, Version version)
    : table_(&table), state_floats_(state_floats), version_(version) {
  buckets_.reserve(EmbeddingTable::kBuckets);
  while (buckets_.size() < EmbeddingTable::kBuckets)
    buckets_.push_back({RecordMap(table.features() + state_floats)});
}

proto::EmbeddingStatus EmbeddingStore::Describe() const {
  proto::EmbeddingStatus status;
  for (const Bucket& bucket : buckets_) {
    status.set_rows(status.rows() + bucket.rows.size());
    status.set_counted_ids(status.counted_ids() + bucket.counts.size());
    status.set_bytes(status.bytes() + bucket.rows.bytes() + bucket.counts.bytes());
  }
  for (const Updated& update : last_step_)
    status.set_touched_rows(status.touched_rows() + update.touched);
  return status;
}

bool EmbeddingStore::IsLive(const Record* record, Version version) const {
  const int64_t steps = table_->proto().expire_after_steps();
  return record != nullptr && (steps == 0 || version < record->version() + steps);
}

const float* EmbeddingStore::RowAt(Version version, const Record* record) const {
  if (!IsLive(record, version)) return nullptr;
  if (record->version() <= version) return record->floats();
  for (const Updated& update : last_step_) {
    if (const float* row = update.before.Find(record->key)) return row;
  }
  return nullptr;
}

template <typename Visit>
void EmbeddingStore::ForEachKey(absl::Span<const Key> keys, int64_t floats,
                                const Visit& visit) const {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kAhead = 8;
  // The processor finds the rest of a long record by itself.
  const size_t last = std::min<size_t>(sizeof(Record) + FloatBytes(floats), 3 * kCacheLine) - 1;
  std::array<const RecordMap*, RecordMap::kMostAtOnce> maps;
  std::array<Record*, RecordMap::kMostAtOnce> records;
  for (size_t first = 0; first < keys.size(); first += maps.size()) {
    const absl::Span<const Key> block = keys.subspan(first, maps.size());
    for (size_t i = 0; i < block.size(); ++i) maps[i] = &buckets_[table_->BucketOf(block[i])].rows;
    RecordMap::FindAll(maps.data(), block, records.data());
    for (size_t i = 0; i < block.size() + kAhead; ++i) {
      if (i < block.size() && records[i] != nullptr) {
        const auto* bytes = reinterpret_cast<const char*>(records[i]);
        for (size_t at = kCacheLine; at < last; at += kCacheLine) __builtin_prefetch(bytes + at);
        __builtin_prefetch(bytes + last);
      }
      if (i >= kAhead) visit(first + i - kAhead, records[i - kAhead]);
    }
  }
}

void EmbeddingStore::Read(Version version, bool training, absl::Span<const Key> keys,
                          float* rows) const {
  const int64_t features = table_->features();
  ForEachKey(keys, features, [&](size_t i, const Record* record) {
    if (const float* row = RowAt(version, record)) {
      std::copy_n(row, features, rows + i * features);
    } else if (training) {
      table_->DrawRow(keys[i], rows + i * features);
    } else {
      std::fill_n(rows + i * features, features, 0.0F);
    }
  });
}

Payload EmbeddingStore::ReadPage(Version version, const SafetensorsEncoder::Page& page) const {
  const RecordMap& rows = buckets_[table_->BucketOf(page.first)].rows;
  std::vector<std::pair<Key, const float*>> found;
  for (int64_t place = 0; place < rows.size(); ++place) {
    const Key key = rows[place].key;
    if (key < page.first || key > page.last) continue;
    if (const float* row = RowAt(version, &rows[place])) found.emplace_back(key, row);
  }
  std::ranges::sort(found);
  const size_t each = page.keys ? sizeof(Key) : FloatBytes(table_->features());
  std::string bytes;
  bytes.reserve(found.size() * each);
  for (const auto& [key, row] : found) {
    bytes.append(
        page.keys ? reinterpret_cast<const char*>(&key) : reinterpret_cast<const char*>(row), each);
  }
  return Payload(std::move(bytes));
}

int64_t EmbeddingStore::CountRows(Version version, int bucket) const {
  const RecordMap& rows = buckets_[bucket].rows;
  int64_t count = 0;
  for (int64_t place = 0; place < rows.size(); ++place)
    count += RowAt(version, &rows[place]) != nullptr ? 1 : 0;
  return count;
}

bool EmbeddingStore::Admit(Bucket& bucket, Key key, int64_t occurrences) const {
  Record* const counted = bucket.counts.Find(key);
  const int64_t count = occurrences + (IsLive(counted, version_) ? counted->count() : 0);
  if (count >= table_->proto().min_count()) {
    bucket.counts.Erase(key);
    return true;
  }
  (counted != nullptr ? *counted : bucket.counts.Insert(key)).Stamp(version_ + 1, count);
  return false;
}

EmbeddingStore::Updated EmbeddingStore::Update(const KeyedRows& gradient, const RowRule& rule) {
  const int64_t features = table_->features();
  Updated updated;
  KeyedRows& before = updated.before;
  before.keys.reserve(gradient.keys.size());
  before.values.reserve(gradient.values.size());
  ForEachKey(gradient.keys, features + state_floats_, [&](size_t i, Record* record) {
    const Key key = gradient.keys[i];
    if (IsLive(record, version_)) {
      before.keys.push_back(key);
      before.values.insert(before.values.end(), record->floats(), record->floats() + features);
    } else {
      Bucket& bucket = buckets_[table_->BucketOf(key)];
      if (table_->counts_keys() && !Admit(bucket, key, gradient.counts[i])) return;
      if (record == nullptr) record = &bucket.rows.Insert(key);
      table_->DrawRow(key, record->floats());
      std::fill_n(record->floats() + features, state_floats_, 0.0F);
    }
    record->Stamp(version_ + 1);
    updated.is_finite &= rule.Apply(&gradient.values[i * features], record->floats());
    ++updated.touched;
  });
  return updated;
}

void EmbeddingStore::Expire(Range buckets) {
  const int64_t steps = table_->proto().expire_after_steps();
  // So a key outlives its expiry by at most a quarter, and is looked at five times in all.
  const int64_t period = CeilDiv(steps, 4);
  for (int64_t index = buckets.lo; steps > 0 && index < buckets.hi; ++index) {
    if (version_.value() % period != index * period / EmbeddingTable::kBuckets) continue;
    for (RecordMap* records : {&buckets_[index].rows, &buckets_[index].counts}) {
      for (int64_t place = records->size(); place-- > 0;) {
        if (!IsLive(&(*records)[place], version_)) records->Erase((*records)[place].key);
      }
    }
  }
}

void EmbeddingStore::FinishStep(std::vector<Updated> updates) {
  last_step_ = std::move(updates);
  version_ = version_ + 1;
}

void EmbeddingStore::VisitRecords(int bucket, Kind kind, Version since,
                                  absl::FunctionRef<void(std::string_view)> visit) const {
  const RecordMap& records = buckets_[bucket].of(kind);
  for (int64_t place = 0; place < records.size(); ++place) {
    const Record& record = records[place];
    if (record.version() > since && IsLive(&record, version_))
      visit({reinterpret_cast<const char*>(&record), records.record_bytes()});
  }
}

bool EmbeddingStore::Restore(int bucket, Kind kind, const Record& record) {
  const Key key = record.key;
  if (!table_->Has(key) || table_->BucketOf(key) != bucket || record.version() > version_)
    return false;
  if (!IsLive(&record, version_)) return true;  // Nor is any earlier one.
  Bucket& own = buckets_[bucket];
  own.counts.Erase(key);
  RecordMap& records = kind == Kind::kRow ? own.rows : own.counts;
  Record* const earlier = records.Find(key);
  std::memcpy(earlier != nullptr ? earlier : &records.Insert(key), &record, records.record_bytes());
  return true;
}

void EmbeddingStore::AddFirstRows(Range keys, const float* rows) {
  const int64_t features = table_->features();
  for (Key key = keys.lo; key < keys.hi; ++key, rows += features) {
    Record& record = buckets_[table_->BucketOf(key)].rows.Insert(key);
    record.Stamp(Version(0));
    std::fill_n(std::copy_n(rows, features, record.floats()), state_floats_, 0.0F);
  }
}

void EmbeddingStore::Clear(int bucket) {
  buckets_[bucket].rows.Clear();
  buckets_[bucket].counts.Clear();
}

}  // namespace tally
