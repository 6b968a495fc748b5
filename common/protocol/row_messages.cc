#include "common/protocol/row_messages.h"

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/errors.h"
#include "common/protocol/wire.h"

namespace tally {
namespace {

// Of the rows in one message. A server reads those of several messages side by side.
constexpr int64_t kMostFloats = int64_t{1} << 17;

template <typename T>
void Append(const T* values, size_t count, std::string& to) {
  to.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

class Reader {
 public:
  explicit Reader(const Payload& data) : next_(data.char_begin()), left_(data.size()) {}

  size_t left() const { return left_; }

  // There must be as many.
  template <typename T>
  void Read(size_t count, T* values) {
    char* to = reinterpret_cast<char*>(values);
    left_ -= count * sizeof(T);
    for (size_t wanted = count * sizeof(T); wanted > 0;) {
      const std::string_view piece = Payload::ChunkRemaining(next_).substr(0, wanted);
      to = std::ranges::copy(piece, to).out;
      wanted -= piece.size();
      Payload::Advance(&next_, piece.size());
    }
  }

  // False if there are fewer.
  template <typename T>
  bool AppendTo(std::vector<T>& values, size_t count) {
    if (count > left_ / sizeof(T)) return false;
    values.resize(values.size() + count);
    Read(count, values.data() + values.size() - count);
    return true;
  }

 private:
  Payload::CharIterator next_;
  size_t left_;
};

}  // namespace

std::vector<std::vector<RowShare>> RowShare::ByServer(absl::Span<const EmbeddingTable> tables,
                                                      const RowSet& rows, int servers) {
  std::vector shares(servers, std::vector<RowShare>(1));
  for (size_t index = 0; index < tables.size(); ++index) {
    const EmbeddingTable& table = tables[index];
    const std::vector<Key>& keys = rows[index].keys;
    for (size_t first = 0, end = 0; first < keys.size(); first = end) {
      const int bucket = table.BucketOf(keys[first]);
      std::vector<RowShare>& own = shares[table.OwnerOf(bucket, servers)];
      if (own.back().floats_ + table.features() > kMostFloats) own.emplace_back();
      RowShare& share = own.back();
      const size_t most =
          std::min<size_t>(keys.size(), first + (kMostFloats - share.floats_) / table.features());
      const Key last = servers == 1 ? keys.back() : table.KeysOf(bucket).second;
      end = std::upper_bound(&keys[first], keys.data() + most, last) - keys.data();
      share.runs_.push_back({index, first, end - first});
      share.floats_ += static_cast<int64_t>(end - first) * table.features();
    }
  }
  return shares;
}

Payload RowShare::EncodeKeys(const RowSet& rows) const {
  std::string data;
  for (size_t table = 0; table < rows.size(); ++table) {
    const auto runs = std::ranges::equal_range(runs_, table, {}, &Run::table);
    size_t count = 0;
    for (const Run& run : runs) count += run.count;
    Append(&count, 1, data);
    for (const Run& run : runs) Append(&rows[table].keys[run.first], run.count, data);
  }
  return Payload(std::move(data));
}

Payload RowShare::EncodeGradient(absl::Span<const EmbeddingTable> tables,
                                 const RowSet& rows) const {
  size_t bytes = FloatBytes(floats_) + rows.size() * sizeof(int64_t);
  for (const Run& run : runs_) bytes += run.count * (sizeof(Key) + sizeof(uint32_t));
  std::string data;
  data.reserve(bytes);
  for (size_t table = 0; table < rows.size(); ++table) {
    const KeyedRows& own = rows[table];
    const size_t features = tables[table].features();
    const auto runs = std::ranges::equal_range(runs_, table, {}, &Run::table);
    int64_t count = own.has_gradient ? 0 : -1;
    for (const Run& run : runs) count += static_cast<int64_t>(run.count);
    Append(&count, 1, data);
    for (const Run& run : runs) Append(&own.keys[run.first], run.count, data);
    if (tables[table].counts_keys()) {
      for (const Run& run : runs) Append(&own.counts[run.first], run.count, data);
    }
    for (const Run& run : runs)
      Append(&own.values[run.first * features], run.count * features, data);
  }
  return Payload(std::move(data));
}

absl::Status RowShare::DecodeValues(absl::Span<const EmbeddingTable> tables, const Payload& data,
                                    RowSet& rows) const {
  if (std::cmp_not_equal(data.size(), FloatBytes(floats_)))
    return Malformed("the rows are not those that were asked for");
  Reader reader(data);
  for (const Run& run : runs_) {
    const size_t features = tables[run.table].features();
    reader.Read(run.count * features, &rows[run.table].values[run.first * features]);
  }
  return absl::OkStatus();
}

absl::StatusOr<RowSet> RowDecoder::Keys(const Payload& data) const {
  RowSet keys;
  RETURN_IF_ERROR(Add(data, /*is_gradient=*/false, keys));
  return keys;
}

absl::Status RowDecoder::AddGradient(const Payload& data, RowSet& gradient) const {
  return Add(data, /*is_gradient=*/true, gradient);
}

absl::Status RowDecoder::Add(const Payload& data, bool is_gradient, RowSet& rows) const {
  const auto wrong_size = [] { return Malformed("its rows do not fit the embedding tables"); };
  rows.resize(tables_.size());
  Reader reader(data);
  size_t floats = 0;
  for (size_t index = 0; index < tables_.size(); ++index) {
    const EmbeddingTable& table = tables_[index];
    KeyedRows& own = rows[index];
    int64_t count = 0;
    if (reader.left() < sizeof count) return wrong_size();
    reader.Read(1, &count);
    if (is_gradient && count == -1) continue;
    const size_t known = own.keys.size();
    if (!reader.AppendTo(own.keys, count)) return wrong_size();
    floats += count * table.features();
    own.has_gradient = is_gradient;
    if (is_gradient && !(reader.AppendTo(own.counts, table.counts_keys() ? count : 0) &&
                         reader.AppendTo(own.values, count * table.features()))) {
      return wrong_size();
    }
    for (size_t i = known; i < own.keys.size(); ++i) {
      const Key key = own.keys[i];
      if ((i > 0 && key <= own.keys[i - 1]) || !table.Has(key) ||
          (servers_ > 1 && table.OwnerOf(table.BucketOf(key), servers_) != shard_)) {
        return Malformed("a key is out of order, or not this server's");
      }
    }
  }
  return reader.left() == 0 && floats <= kMostFloats ? absl::OkStatus() : wrong_size();
}

}  // namespace tally
