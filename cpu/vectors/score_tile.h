// Passes over a tile of attention's scores, which lies as [key][query]. A query's sums go down one
// column in the order of the keys, and so never across a vector.

#pragma once

#include <cstdint>

namespace tally::cpu {

inline constexpr int64_t kQueriesInTile = 32;

// Replaces the scores by the softmax of `scale` times them. Those that are -infinity become 0, even
// where a query has no others.
void SoftmaxOverKeys(int64_t keys, float scale, float* scores);
// Replaces the gradient of those `shares` by that of the scores.
void DifferentiateSoftmaxOverKeys(int64_t keys, float scale, const float* shares, float* gradient);

}  // namespace tally::cpu
