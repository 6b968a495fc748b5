#include "data/permutation.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "tests/support/testing.h"

namespace tally {
namespace {

std::vector<int64_t> Order(int64_t size, uint64_t seed, int64_t epoch) {
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::transform(order, order.begin(), Permutation(size, seed, epoch));
  return order;
}

TEST(Permutation, TakesEveryExampleOnce) {
  for (const int64_t size : {1, 2, 3, 103, 255, 256, 257, 60'000}) {
    std::vector<int64_t> order = Order(size, 1, 0);
    std::ranges::sort(order);
    for (int64_t i = 0; i < size; ++i) ASSERT_EQ(order[i], i) << "of " << size;
  }
}

TEST(Permutation, DiffersBySeedAndEpoch) {
  EXPECT_NE(Order(100, 1, 0), Order(100, 2, 0));
  EXPECT_NE(Order(100, 1, 0), Order(100, 1, 1));
  EXPECT_NE(Order(100, 1, 2), Order(100, 2, 1));
}

TEST(Permutation, PutsEachExampleEverywhereEquallyOften) {
  std::array<std::array<int, 5>, 5> counts{};
  for (int epoch = 0; epoch < 10'000; ++epoch) {
    const std::vector<int64_t> order = Order(5, 1, epoch);
    for (int position = 0; position < 5; ++position) ++counts[position][order[position]];
  }
  for (const auto& row : counts) {
    for (const int count : row) EXPECT_NEAR(count, 2000, 160);  // Four standard deviations.
  }
}

}  // namespace
}  // namespace tally
