#include "server/operands.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/narrow.h"
#include "common/vector_add.h"

namespace tally {
namespace {

// Data from the network comes in unaligned pieces. Joining them here, just before they are read,
// leaves them in this core's cache.
std::vector<float>& Scratch(int side) {
  thread_local std::array<std::vector<float>, 2> scratch;
  return scratch[side];
}

}  // namespace

const float* Operands::Read(const Payload& data, int side) const {
  std::vector<float>& scratch = Scratch(side);
  if (!narrow_) return ReadFloats(data, scratch);
  scratch.resize(std::max(scratch.size(), data.size() / 2));
  WidenGradient(data, scratch.data());
  return scratch.data();
}

ChunkSum::Value Operands::Add(const ChunkSum::Value& left, const ChunkSum::Value& right) const {
  const auto size = static_cast<int64_t>(left.data.size() / BytesOf(1));
  Totals totals = left.totals + right.totals;
  if (size == 0) return {{}, std::move(totals)};
  const Floats sum = sums_.Acquire();
  if (narrow_) return {NarrowGradient(Root({left, right}, {}).left, size, sum), std::move(totals)};
  VectorAdd(Read(left.data, 0), Read(right.data, 1), size, sum.get());
  return {Share(sum, 0, size), std::move(totals)};
}

RootSum Operands::Root(const std::vector<ChunkSum::Value>& root, Totals totals) const {
  RootSum sum{Read(root[0].data, 0), root.size() == 2 ? Read(root[1].data, 1) : nullptr,
              std::move(totals)};
  if (narrow_ && sum.right != nullptr) {
    // A worker that adds up the root rounds it, so this must too.
    RoundedAdd(sum.left, std::exchange(sum.right, nullptr),
               static_cast<int64_t>(root[0].data.size() / 2), Scratch(0).data());
  }
  return sum;
}

}  // namespace tally
