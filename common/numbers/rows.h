#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "common/numbers/embedding_table.h"

namespace tally {

// Some rows of one embedding table, or their gradients, or only their keys.
struct KeyedRows {
  std::vector<Key> keys;      // Ascending, each once.
  std::vector<float> values;  // [key][feature].

  // Of a gradient only. A table may have one in which no row of this server's is touched.
  bool has_gradient = false;
  std::vector<uint32_t> counts;  // If the table counts keys: how often each has occurred.

  // Null if it lacks the key.
  const float* Find(Key key) const;
};

// By table.
using RowSet = std::vector<KeyedRows>;

// Those from `first` to `last`, both included.
KeyedRows RowsBetween(const KeyedRows& rows, Key first, Key last);

// The sum of two gradients. A row that one of them lacks counts as -0.0, so the result has the bits
// that dense gradients would give.
KeyedRows operator+(const KeyedRows& left, const KeyedRows& right);

// Keys as examples have them, in any order and with repeats, as places among the unique ones.
class KeyIndex {
 public:
  // Keeps its memory from one call to the next.
  void Assign(absl::Span<const Key> keys);

  const std::vector<Key>& unique() const { return unique_; }  // Ascending.
  const std::vector<uint32_t>& places() const { return places_; }

  // A gradient for the unique keys, in which all is still to be added.
  KeyedRows EmptyGradient(const EmbeddingTable& table) const;

 private:
  std::vector<Key> unique_;
  std::vector<uint32_t> places_;
};

}  // namespace tally
