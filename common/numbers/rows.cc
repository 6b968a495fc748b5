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

// Hashed keys spread evenly over their range, so one pass by their leading bits leaves little to
// compare. That is several times as fast as comparing alone.
void Sort(absl::Span<const Key> keys, std::vector<PlacedKey>& sorted) {
  sorted.resize(keys.size());
  if (keys.empty()) return;
  const auto [least, most] = std::ranges::minmax(keys);
  const auto above_least = [&](Key key) {
    return static_cast<uint64_t>(key) - static_cast<uint64_t>(least);
  };
  const int shift = std::max(0, std::bit_width(above_least(most)) - std::bit_width(keys.size()));
  thread_local std::vector<uint32_t> starts;
  starts.assign((above_least(most) >> shift) + 1, 0);
  for (const Key key : keys) ++starts[above_least(key) >> shift];
  std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
  for (auto i = static_cast<uint32_t>(keys.size()); i-- > 0;)
    sorted[--starts[above_least(keys[i]) >> shift]] = {keys[i], i};
  starts.push_back(keys.size());
  for (size_t bin = 0; bin + 1 < starts.size(); ++bin) {
    if (starts[bin + 1] - starts[bin] > 1)
      std::sort(sorted.begin() + starts[bin], sorted.begin() + starts[bin + 1]);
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
  unique_.clear();
  places_.resize(keys.size());
  for (const auto& [key, place] : sorted) {
    if (unique_.empty() || unique_.back() != key) unique_.push_back(key);
    places_[place] = unique_.size() - 1;
  }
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
