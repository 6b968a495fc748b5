#include "server/embeddings/record_map.h"

#include <cstdint>
#include <map>

#include "common/numbers/random.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

TEST(RecordMap, AgreesWithAnOrderedMapThroughInsertsAndErasures) {
  const Random random(1, Random::Purpose::kInit, {});
  RecordMap records(3);
  std::map<Key, float> wanted;
  for (int i = 0; i < 60'000; ++i) {
    const Key key = (static_cast<Key>(random.Bits(i) % 3000) - 1500) << (i % 2 * 50);
    const Record* found = records.Find(key);
    ASSERT_EQ(found != nullptr, wanted.contains(key));
    if (found == nullptr) {
      records.Insert(key).floats()[2] = wanted[key] = static_cast<float>(i);
    } else {
      ASSERT_EQ(found->floats()[2], wanted[key]);
      records.Erase(key);
      wanted.erase(key);
    }
    ASSERT_EQ(records.size(), wanted.size());
  }
  for (const auto& [key, value] : wanted) records.Erase(key);
  EXPECT_EQ(records.size(), 0);
  EXPECT_EQ(records.Find(0), nullptr);
}

TEST(RecordMap, TakesAtMost32BytesBesideTheFloatsAtAnySize) {
  RecordMap records(16);
  for (Key key = 1; key <= 100'000; ++key) {
    records.Insert(key);
    ASSERT_LE(records.bytes(), key * (4 * 16 + 32));
  }
}

TEST(Record, KeepsTheLargestCountBesideTheLargestVersion) {
  Record record{};
  record.Stamp(Version(int64_t{1} << 40), EmbeddingTable::kMaxCount);
  EXPECT_EQ(record.version(), Version(int64_t{1} << 40));
  EXPECT_EQ(record.count(), EmbeddingTable::kMaxCount);
}

}  // namespace
}  // namespace tally
