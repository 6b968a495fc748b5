#pragma once

#include <cstdint>
#include <vector>

#include "common/numbers/rows.h"

namespace tally {

// What a batch has in one column of ids: a list for each example, which may be empty. An example's
// input is the sum or the mean of those rows.
struct IdLists {
  std::vector<Key> keys;       // One list after another.
  std::vector<uint32_t> ends;  // Of each.
  bool takes_mean = false;
  KeyIndex index;  // Of `keys`.

  // Writes each example's input, `stride` floats after the one before. `rows` are those of the
  // unique keys.
  void Pool(const EmbeddingTable& table, const KeyedRows& rows, int64_t stride, float* to) const;
  // The gradient of those rows, from that of the inputs. Its terms are added in the examples'
  // order.
  KeyedRows Gradient(const EmbeddingTable& table, const float* of_inputs, int64_t stride) const;
};

}  // namespace tally
