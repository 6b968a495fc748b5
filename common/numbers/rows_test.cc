#include "common/numbers/rows.h"

#include <algorithm>
#include <limits>
#include <set>
#include <vector>

#include "common/numbers/random.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

TEST(KeyedRows, ASumHasTheBitsOfTheDenseOne) {
  const KeyedRows left{{1, 4, 6}, {-0.0F, 1, 2, 3, 0.1F, -0.0F}, true, {1, 2, 3}};
  const KeyedRows right{{0, 6, 9}, {5, 6, 0.2F, 0.0F, -0.0F, 7}, true, {4, 5, 6}};
  const KeyedRows sum = left + right;
  EXPECT_THAT(sum.keys, ElementsAre(0, 1, 4, 6, 9));
  EXPECT_THAT(sum.values, SameBitsAs({5, 6, -0.0F, 1, 2, 3, 0.1F + 0.2F, 0.0F, -0.0F, 7}));
  EXPECT_THAT(sum.counts, ElementsAre(4, 1, 2, 8, 6));
  EXPECT_THAT((KeyedRows() + left).values, SameBitsAs(left.values));
  EXPECT_THAT(RowsBetween(sum, 2, 6).counts, ElementsAre(2, 8));
}

TEST(KeyIndex, PlacesEachKeyAmongTheUniqueOnes) {
  const Random random(1, Random::Purpose::kInit, {});
  KeyIndex index;
  for (const int count : {0, 1, 2, 1000}) {
    for (const int shift : {0, 20, 55}) {
      std::vector<Key> keys(count);
      for (int i = 0; i < count; ++i)
        keys[i] = (static_cast<Key>(random.Bits(i) % 500) - 250) << shift;
      if (count > 1 && shift > 0) {
        keys[0] = std::numeric_limits<Key>::max();
        keys[1] = std::numeric_limits<Key>::min();
      }
      index.Assign(keys);
      ASSERT_THAT(index.unique(), ElementsAreArray(std::set(keys.begin(), keys.end())));
      for (int i = 0; i < count; ++i) ASSERT_EQ(index.unique()[index.places()[i]], keys[i]);
    }
  }
}

}  // namespace
}  // namespace tally
