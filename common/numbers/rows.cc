#include "common/numbers/rows.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

namespace tally {
namespace {

size_t FeaturesOf(const KeyedRows& rows) {
  return rows.keys.empty() ? 0 : rows.values.size() / rows.keys.size();
}

using PlacedKey = std::pair<Key, uint32_t>;

// Two passes of a radix sort, by the leading bits in which the keys differ, leave next to nothing
// to compare: those tell hashed keys apart, and are all the bits of most bounded tables' keys.
void Sort(absl::Span<const Key> keys, std::vector<PlacedKey>& sorted) {
  constexpr int kMostDigitBits = 12;
  sorted.resize(keys.size());
  if (keys.empty()) return;
  const auto [least, most] = std::ranges::minmax(keys);
  const auto above_least = [&](Key key) {
    return static_cast<uint64_t>(key) - static_cast<uint64_t>(least);
  };
  const int digit = std::clamp(std::bit_width(keys.size()) - 1, 1, kMostDigitBits);
  const int shift = std::max(0, std::bit_width(above_least(most)) - 2 * digit);
  const auto leading = [&](Key key) { return above_least(key) >> shift; };
  const uint64_t mask = (uint64_t{1} << digit) - 1;

  thread_local std::vector<uint32_t> counts;
  thread_local std::vector<PlacedKey> half_sorted;
  counts.assign(2 << digit, 0);
  half_sorted.resize(keys.size());
  uint32_t* const low = counts.data();
  uint32_t* const high = low + (1 << digit);
  for (const Key key : keys) {
    ++low[leading(key) & mask];
    ++high[leading(key) >> digit];
  }
  for (uint32_t* starts : {low, high}) std::exclusive_scan(starts, starts + mask + 1, starts, 0U);
  for (uint32_t i = 0; i < keys.size(); ++i)
    half_sorted[low[leading(keys[i]) & mask]++] = {keys[i], i};
  for (const PlacedKey& each : half_sorted) sorted[high[leading(each.first) >> digit]++] = each;

  for (auto next = sorted.begin(); next != sorted.end();) {
    const auto wrong = std::ranges::is_sorted_until(next, sorted.end(), {}, &PlacedKey::first);
    if (wrong == sorted.end()) return;
    const auto alike =
        std::ranges::equal_range(next, sorted.end(), leading(wrong->first), {},
                                 [&](const PlacedKey& each) { return leading(each.first); });
    next = std::ranges::sort(alike);
  }
}

}  // namespace

const float* KeyedRows::Find(Key key) const {
  const auto found = std::ranges::lower_bound(keys, key);
  if (found == keys.end() || *found != key) return nullptr;
  return &values[(found - keys.begin()) * FeaturesOf(*this)];
}

KeyedRows RowsBetween(const KeyedRows& rows, Key first, Key last) {
  const int64_t lo = std::ranges::lower_bound(rows.keys, first) - rows.keys.begin();
  const int64_t hi = std::ranges::upper_bound(rows.keys, last) - rows.keys.begin();
  const auto part = [&]<typename T>(const std::vector<T>& all) {
    const int64_t each = all.empty() ? 0 : std::ssize(all) / std::ssize(rows.keys);
    return std::vector<T>(all.begin() + lo * each, all.begin() + hi * each);
  };
  return {part(rows.keys), part(rows.values), rows.has_gradient, part(rows.counts)};
}

KeyedRows operator+(const KeyedRows& left, const KeyedRows& right) {
  const size_t features = std::max(FeaturesOf(left), FeaturesOf(right));
  const bool has_counts = !left.counts.empty() || !right.counts.empty();
  KeyedRows sum{.has_gradient = left.has_gradient || right.has_gradient};
  sum.keys.reserve(left.keys.size() + right.keys.size());
  sum.values.reserve(left.values.size() + right.values.size());
  const auto append = [&](const KeyedRows& from, size_t i) {
    const float* row = &from.values[i * features];
    sum.keys.push_back(from.keys[i]);
    sum.values.insert(sum.values.end(), row, row + features);
    if (has_counts) sum.counts.push_back(from.counts[i]);
  };
  size_t j = 0;
  for (size_t i = 0; i < left.keys.size(); ++i) {
    for (; j < right.keys.size() && right.keys[j] < left.keys[i]; ++j) append(right, j);
    append(left, i);
    if (j == right.keys.size() || right.keys[j] != left.keys[i]) continue;
    float* row = &sum.values[sum.values.size() - features];
    std::transform(row, row + features, &right.values[j * features], row, std::plus());
    if (has_counts) sum.counts.back() += right.counts[j];
    ++j;
  }
  for (; j < right.keys.size(); ++j) append(right, j);
  return sum;
}

void KeyIndex::Assign(absl::Span<const Key> keys) {
  thread_local std::vector<PlacedKey> sorted;
  Sort(keys, sorted);
  unique_.resize(keys.size());
  places_.resize(keys.size());
  if (keys.empty()) return;
  uint32_t last = 0;
  Key before = sorted[0].first;
  for (const auto& [key, place] : sorted) {
    last += std::exchange(before, key) != key ? 1 : 0;  // A branch would be a guess.
    unique_[last] = key;
    places_[place] = last;
  }
  unique_.resize(last + 1);
}

KeyedRows KeyIndex::EmptyGradient(const EmbeddingTable& table) const {
  KeyedRows gradient{unique_, std::vector(unique_.size() * table.features(), -0.0F),
                     /*has_gradient=*/true};
  if (!table.counts_keys()) return gradient;
  gradient.counts.resize(unique_.size());
  for (const uint32_t place : places_) ++gradient.counts[place];
  return gradient;
}

}  // namespace tally
