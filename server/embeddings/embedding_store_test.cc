#include "server/embeddings/embedding_store.h"

#include <cstdint>
#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

// Rows of one float that start at 0, under SGD that adds 1 for each step that has their key.
class Counter {
 public:
  Counter(int64_t min_count, int64_t expire_after_steps)
      : table_(Describe(min_count, expire_after_steps), 0) {}

  void Step(const std::vector<Key>& keys) {
    KeyIndex index;
    index.Assign(keys);
    KeyedRows gradient = index.EmptyGradient(table_);
    gradient.values.assign(gradient.keys.size(), -1);
    proto::Optimizer sgd;
    sgd.set_kind(proto::Optimizer::SGD);
    store.Expire({0, EmbeddingTable::kBuckets});
    store.FinishStep({store.Update(gradient, RowRule(sgd, {.lr = 1, .update = 1}, 1, 1))});
  }

  std::vector<float> At(int64_t version, const std::vector<Key>& keys) const {
    std::vector<float> rows(keys.size());
    store.Read(Version(version), /*training=*/false, keys, rows.data());
    return rows;
  }

 private:
  static proto::EmbeddingTable Describe(int64_t min_count, int64_t expire_after_steps) {
    proto::EmbeddingTable table;
    table.set_features(1);
    table.set_min_count(min_count);
    table.set_expire_after_steps(expire_after_steps);
    return table;
  }

  const EmbeddingTable table_;

 public:
  EmbeddingStore store{table_, 0, Version(0)};
};

TEST(EmbeddingStore, ChangesOnlyTouchedRowsAndKeepsTheVersionBefore) {
  Counter counter(1, 0);
  counter.Step({-5, 7});
  counter.Step({7, 9});
  EXPECT_THAT(counter.At(2, {-5, 7, 9, 11}), ElementsAre(1, 2, 1, 0));
  EXPECT_THAT(counter.At(1, {-5, 7, 9, 11}), ElementsAre(1, 1, 0, 0));
  EXPECT_EQ(counter.store.Describe().rows(), 3);
  EXPECT_EQ(counter.store.Describe().touched_rows(), 2);
}

TEST(EmbeddingStore, AdmitsAKeyInTheStepThatCompletesItsCount) {
  Counter counter(3, 0);
  counter.Step({1, 1, 1, 2, 2, 3});
  EXPECT_THAT(counter.At(1, {1, 2, 3}), ElementsAre(1, 0, 0));
  counter.Step({2, 3});
  EXPECT_THAT(counter.At(2, {1, 2, 3}), ElementsAre(1, 1, 0));
  EXPECT_EQ(counter.store.Describe().counted_ids(), 1);
}

TEST(EmbeddingStore, ForgetsAKeyAtTheSameStepWheneverItsMemoryIsFreed) {
  for (int start = 0; start < 4; ++start) {
    Counter counter(2, 12);
    for (int i = 0; i < start; ++i) counter.Step({});
    counter.Step({1, 1, 2, 2, 3, 4});
    for (int i = 0; i < 11; ++i) counter.Step({});
    EXPECT_THAT(counter.At(start + 12, {1, 2}), ElementsAre(1, 1));
    counter.Step({1, 3});
    EXPECT_THAT(counter.At(start + 13, {1, 2, 3}), ElementsAre(2, 0, 1));
    counter.Step({2, 4});  // Both count from 0 again.
    EXPECT_THAT(counter.At(start + 14, {2, 4}), ElementsAre(0, 0));
    for (int i = 0; i < 16; ++i) counter.Step({});
    EXPECT_EQ(counter.store.Describe().rows() + counter.store.Describe().counted_ids(), 0);
  }
}

TEST(EmbeddingStore, GivesANewKeyItsFirstRowOnlyInTraining) {
  proto::EmbeddingTable message;
  message.set_features(1);
  message.set_deviation(1);
  const EmbeddingTable table(message, 0);
  const EmbeddingStore store(table, 0, Version(0));
  float first = 0;
  float row = 0;
  table.DrawRow(42, &first);
  ASSERT_NE(first, 0);
  store.Read(Version(0), /*training=*/true, {42}, &row);
  EXPECT_EQ(row, first);
  store.Read(Version(0), /*training=*/false, {42}, &row);
  EXPECT_EQ(row, 0);
  EXPECT_EQ(store.Describe().rows(), 0);
}

}  // namespace
}  // namespace tally
