#include "common/numbers/id_lists.h"

#include <algorithm>
#include <utility>

namespace tally {
namespace {

// Examples. Their inputs are too far apart for the processor to foresee.
constexpr int64_t kAhead = 8;

}  // namespace

void IdLists::Pool(const EmbeddingTable& table, const KeyedRows& rows, int64_t stride,
                   float* to) const {
  const int64_t features = table.features();
  uint32_t next = 0;
  for (const uint32_t end : ends) {
    const auto length = static_cast<float>(end - next);
    __builtin_prefetch(to + kAhead * stride + features - 1);
    if (next == end) std::fill_n(to, features, 0.0F);
    for (const uint32_t first = next; next < end; ++next) {
      const float* row = &rows.values[index.places()[next] * features];
#pragma GCC ivdep
      for (int64_t i = 0; i < features; ++i) to[i] = (next == first ? 0 : to[i]) + row[i];
    }
    for (int64_t i = 0; takes_mean && length > 1 && i < features; ++i) to[i] /= length;
    to += stride;
  }
}

KeyedRows IdLists::Gradient(const EmbeddingTable& table, const float* of_inputs,
                            int64_t stride) const {
  const int64_t features = table.features();
  KeyedRows gradient = index.EmptyGradient(table);
  uint32_t next = 0;
  for (const uint32_t end : ends) {
    const float share = takes_mean && end > next ? 1 / static_cast<float>(end - next) : 1;
    __builtin_prefetch(of_inputs + kAhead * stride + features - 1);
    for (; next < end; ++next) {
      float* row = &gradient.values[index.places()[next] * features];
#pragma GCC ivdep
      for (int64_t i = 0; i < features; ++i) row[i] += share * of_inputs[i];
    }
    of_inputs += stride;
  }
  return gradient;
}

}  // namespace tally
