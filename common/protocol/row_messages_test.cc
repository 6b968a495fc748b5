#include "common/protocol/row_messages.h"

#include <numeric>
#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

// One that counts its keys, and a bounded one whose rows are so long that few fill a message.
std::vector<EmbeddingTable> Tables() {
  proto::EmbeddingTable counting;
  counting.set_features(2);
  counting.set_min_count(2);
  proto::EmbeddingTable bounded;
  bounded.set_features(EmbeddingTable::kMaxFeatures);
  bounded.set_rows(1000);
  return {{counting, 0}, {bounded, 1}};
}

RowSet Gradient(absl::Span<const EmbeddingTable> tables, int count) {
  RowSet rows;
  for (const EmbeddingTable& table : tables) {
    std::vector<Key> keys(count);
    for (int id = 0; id < count; ++id) keys[id] = table.KeyOf(id);
    KeyIndex index;
    index.Assign(keys);
    rows.push_back(index.EmptyGradient(table));
    std::iota(rows.back().values.begin(), rows.back().values.end(), 0.0F);
  }
  return rows;
}

TEST(RowShare, TheServersPiecesMakeUpTheGradient) {
  const std::vector<EmbeddingTable> tables = Tables();
  const RowSet rows = Gradient(tables, 70);
  for (const int servers : {1, 3}) {
    const auto shares = RowShare::ByServer(tables, rows, servers);
    EXPECT_GT(shares[0].size(), 1);
    RowSet all(tables.size());
    for (int shard = 0; shard < servers; ++shard) {
      RowSet own;
      for (const RowShare& share : shares[shard]) {
        CHECK_OK(RowDecoder(tables, shard, servers)
                     .AddGradient(share.EncodeGradient(tables, rows), own));
      }
      for (size_t i = 0; i < all.size(); ++i) all[i] = all[i] + own[i];
    }
    for (size_t i = 0; i < all.size(); ++i) {
      EXPECT_EQ(all[i].keys, rows[i].keys);
      EXPECT_EQ(all[i].counts, rows[i].counts);
      EXPECT_TRUE(all[i].values == rows[i].values);
    }
  }
}

TEST(RowDecoder, RefusesKeysThatAreCutShortRepeatedOrAnotherServers) {
  const std::vector<EmbeddingTable> tables = Tables();
  RowSet rows = Gradient(tables, 5);
  rows[1] = RowsBetween(rows[1], 0, 0);
  const RowShare share = RowShare::ByServer(tables, rows, 1)[0][0];
  const Payload data = share.EncodeKeys(rows);
  const RowDecoder alone(tables, 0, 1);
  EXPECT_EQ(Must(alone.Keys(data))[0].keys, rows[0].keys);
  for (size_t size = 0; size < data.size(); ++size)
    EXPECT_FALSE(alone.Keys(data.Subcord(0, size)).ok()) << size;
  EXPECT_FALSE(RowDecoder(tables, 0, 2).Keys(data).ok());
  RowSet repeated = rows;
  repeated[0].keys[4] = rows[0].keys[3];
  EXPECT_FALSE(alone.Keys(share.EncodeKeys(repeated)).ok());
  rows[1].keys[0] = 1000;
  EXPECT_FALSE(alone.Keys(share.EncodeKeys(rows)).ok());
}

}  // namespace
}  // namespace tally
