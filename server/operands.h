#pragma once

#include <cstdint>
#include <vector>

#include "common/floats.h"
#include "server/chunk_sum.h"
#include "server/optimizer.h"

namespace tally {

// Reads and adds the nodes of a chunk's sum tree, in the form in which they cross the network.
// Thread-safe. What it returns by pointer lasts until the thread's next call.
class Operands {
 public:
  // No chunk has more floats than `largest`.
  Operands(bool narrow, int64_t largest)
      : narrow_(narrow), sums_(narrow ? CeilDiv(largest, 2) : largest) {}

  bool narrow() const { return narrow_; }
  size_t BytesOf(int64_t floats) const { return floats * (narrow_ ? 2 : 4); }

  // Those of a frozen chunk have no data.
  ChunkSum::Value Add(const ChunkSum::Value& left, const ChunkSum::Value& right) const;
  // Takes the root, or its two children.
  RootSum Root(const std::vector<ChunkSum::Value>& root, Totals totals) const;

 private:
  const float* Read(const Payload& data, int side) const;

  bool narrow_;
  FloatPool sums_;
};

inline Totals TotalsOf(const std::vector<ChunkSum::Value>& root) {
  return root.size() == 2 ? root[0].totals + root[1].totals : root[0].totals;
}

}  // namespace tally
